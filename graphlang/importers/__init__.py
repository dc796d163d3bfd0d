"""Other tools' models to Graph. Each format's module has `read(path, entry)`, and is listed in `api.IMPORTERS`."""
