# Two generated scenes, small enough for a laptop.
captures: ["demo:study", "demo:terrace"]
starts: [sfm, sfm+mvs, fused]
with_vggt: false  # after `make vggt`, true adds the starts vggt and union
settings:
  stride: 2  # 11 training views of each scene
  steps: 600
  max_points: 60000
grid:  # each of the paper's experiments, in miniature
  settings: {steps: 300, downscale: 4, max_points: 10000}
  main: {stride: [2, 4]}
  confidence: {scenes: {study: 2}, starts: [sfm, sfm+mvs], confidence_percentile: [0, 50, 90]}
  cap: {scenes: {study: 2}, starts: [sfm, sfm+mvs], max_points: [2500, 10000, 40000]}
  seeds: {scenes: {study: 2}, starts: [sfm], seed: [0, 1, 2, 3]}
