"""Groups input rows by series: the map tasks that write fragments, and the shards built from them."""
