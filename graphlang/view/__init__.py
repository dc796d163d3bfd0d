"""Pictures of a graph and of its rewriting: DOT, SVG, PNG and the HTML page."""
