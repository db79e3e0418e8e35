# The paper's 116 trainings. It needs a GPU or SLURM=PARTITION, and `make vggt` for the starts vggt and union.
captures: [data/raw/bicycle, data/raw/bonsai, data/raw/counter, data/raw/garden,
           data/raw/kitchen, data/raw/playroom, data/raw/room, data/raw/stump]
fetch: true
starts: [sfm, vggt, union]
settings:
  device: cuda
  steps: 30000
  downscale: 4
  stride: 8  # for the notebooks that look at one stride
  scenes:
    playroom: {downscale: 1}
grid:
  main: {stride: [4, 8, 16]}
  confidence:
    scenes: {room: 4, kitchen: 8}
    starts: [sfm, union]
    confidence_percentile: [0, 25, 50, 75, 90]
  cap:
    scenes: {room: 4, kitchen: 8}
    starts: [sfm, union]
    max_points: [25000, 50000, 100000, 200000, 400000, 800000, 1600000]
  seeds:
    scenes: {room: [4, 8], bicycle: [4, 8], kitchen: [4, 8]}
    starts: [sfm]
    seed: [0, 1, 2, 3, 4]
