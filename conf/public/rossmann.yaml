# Rossmann's stores. The last 42 days serve as the planned opening days and promotions.
input:
  path: data/rossmann.parquet
  keys: [store]
  time: ds
  target: y
  gaps: missing
  open: open
  known: [promo]
origin: 2015-06-19
horizon: 42
output:
  path: out/rossmann
