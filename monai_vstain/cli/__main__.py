"""``python -m monai_vstain.cli`` is ``vstain``."""

from monai_vstain.cli import main

if __name__ == "__main__":
    main()
