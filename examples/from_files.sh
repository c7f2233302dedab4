#!/usr/bin/env bash
# From exported tables to vectors, classes, clusters and links. It writes into the working folder.
set -euo pipefail
python "$(dirname "$0")/make_tables.py"

# Train once, and keep the model. The label column is scored in the report, and never trained on.
crgnn embed edges.csv --nodes nodes.csv --label-column interest --dim 64 -o z.csv \
  --save-model club.safetensors --report report.html

crgnn classify edges.csv --nodes nodes.csv --label-column interest \
  --from-model club.safetensors -o classes.csv
crgnn cluster edges.csv --nodes nodes.csv --label-column interest \
  --from-model club.safetensors -o clusters.csv
crgnn links edges.csv --nodes nodes.csv --ignore-columns interest --dim 64 -k 5 -o links.csv

# Thirty members have joined since.
crgnn embed next-edges.csv --nodes next-nodes.csv --from-model club.safetensors -o next-z.parquet
