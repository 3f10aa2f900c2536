"""Film a run's agent as an MP4 file, with no display."""

from torchrl_ext.commands import stored_run_parser


def main(argv: list[str]) -> None:
    parser = stored_run_parser(__name__, "seed=1 or eval.max_steps=200")
    parser.add_argument("--out", help="by default, video.mp4 in the run's folder")
    parser.add_argument("--episodes", type=int, default=1)
    parser.add_argument("--fps", type=float, help="by default, the env's own rate")
    args = vars(parser.parse_intermixed_args(argv))
    from torchrl_ext.training.video import record_video

    print(record_video(args.pop("run"), *args.pop("overrides"), **args))
