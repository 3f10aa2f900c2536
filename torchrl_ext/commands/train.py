"""Train a recipe, or sweep it with -m."""


def main(argv: list[str]) -> None:
    from torchrl_ext.launch import launch

    launch(None, argv)
