frames: 1_000_000
warmup_frames: 5_000
