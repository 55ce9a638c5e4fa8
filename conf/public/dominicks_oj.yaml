# Dominick's orange juice. The last 8 weeks serve as the planned prices and promotions.
input:
  path: data/dominicks_oj.parquet
  keys: [store, brand]
  time: ds
  target: y
  gaps: missing
  known: [price_per_oz, deal, feature]
origin: 1992-08-06
horizon: 8
output:
  path: out/dominicks_oj
