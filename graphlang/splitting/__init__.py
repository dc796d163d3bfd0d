"""Running a graph on blocks of one dim. `analysis` decides whether that is right, and only `lazy` imports Dask."""
