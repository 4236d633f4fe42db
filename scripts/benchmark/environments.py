"""An environment for each contender, so that none pays for another's imports."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_PINS = ("--constraint", str(ROOT / "requirements.txt"))
_INSTALLS: dict[str, list[tuple[str, ...]]] = {
    "shardwright": [(str(ROOT), "--reinstall-package", "shardwright", *_PINS)],  # the base install, as a user has it
    "shardwright-view": [(f"{ROOT}[view]", "--reinstall-package", "shardwright", *_PINS)],
    "shardwright-aws": [(f"{ROOT}[aws]", "--reinstall-package", "shardwright", *_PINS)],
    "daft": [("daft>=0.7,<0.8",)],
    "img2dataset": [("img2dataset==1.47.0", "setuptools<81")],
    "supervision": [("supervision", "opencv-python-headless", *_PINS)],
    "datumaro": [("datumaro",)],
    "dali": [("nvidia-dali-cuda120==2.4.0", "numpy")],
    "ultralytics": [("ultralytics==8.4.190", "onnx", "onnxruntime", "faster-coco-eval", *_PINS)],
    "model-garden": [
        ("tensorflow", "tf-keras", "pillow", "pycocotools", *_PINS),
        ("--no-deps", "tf-models-official", *_PINS),
    ],
}


def environment(name: str, work: Path) -> Path:
    """Its bin folder, with everything installed and compiled."""
    folder, uv = work / "environments" / name, [sys.executable, "-m", "uv", "--quiet"]
    if not folder.exists():
        subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    for arguments in _INSTALLS[name]:
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", folder, *arguments], check=True)
    return folder / "bin"
