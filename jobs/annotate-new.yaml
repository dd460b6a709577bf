# Annotates whatever is new in the lake's inbox/. Copy this file, and give it your own routes: the first match wins.
kind: annotate-new
settle_seconds: 300
routes:
  - {match: "human/**", model: hcl}
  - {match: "mouse/**", model: mca}
  - {match: "images/**", model: hpa}
# To deliver a report and a labelled file for each item, add to a route:
#   to: ["delivered/{folder}/{name}.html", "delivered/{folder}/{name}.csv"]
