"""Everything that is specific to XGBoost. The library is imported only when it is used."""
