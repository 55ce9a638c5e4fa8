# One Walmart store of the M5 competition. Rows before an item's launch contain zeros.
input:
  path: data/m5_store.parquet
  keys: [store_id, item_id]
  time: ds
  target: y
  start: first_sale
  static: [dept_id, cat_id]
horizon: 28
output:
  path: out/m5_store
