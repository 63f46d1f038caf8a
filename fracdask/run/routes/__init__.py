"""How a job reads its targets: direct, staged or summed."""
