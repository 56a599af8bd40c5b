"""TPC-H through `ReadParquet | Sql`, beside DuckDB and DataFusion."""
