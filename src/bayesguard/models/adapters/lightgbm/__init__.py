"""Everything that is specific to LightGBM. The library is imported only when it is used."""
