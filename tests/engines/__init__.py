"""The real PLAID engines. Their pins conflict, so each runs in an environment of its own.

`install.sh FOLDER` makes those, and VOROPRUNE_ENGINES names that folder.
"""

import json
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

# Environment, then driver. PyLate's environment has fast-plaid 1.4, with the older layout.
ENGINES = {
    "fast-plaid": ("fast-plaid", "fast-plaid"),
    "fast-plaid-1.4": ("pylate", "fast-plaid"),
    "pylate": ("pylate", "pylate"),
    "colbert": ("colbert", "colbert"),
    "ragatouille": ("colbert", "ragatouille"),
}


class Engine:
    """Each method of the driver's class, called in the other process."""

    def __init__(self, name):
        root = Path(os.environ["VOROPRUNE_ENGINES"])
        environment, driver = ENGINES[name]
        programs = root / environment / "bin"
        self.name = name
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115 (closed with the engine)
        self._process = subprocess.Popen(
            [programs / "python", Path(__file__).with_name("driver.py"), driver],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=os.environ
            | {
                "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
                "TORCH_EXTENSIONS_DIR": str(root / environment / "extensions"),
                "HF_HUB_OFFLINE": "1",
            },
        )

    def __getattr__(self, name):
        return partial(self._call, name)

    def _call(self, name, *arguments, **options):
        print(json.dumps([name, arguments, options], default=str), file=self._process.stdin)
        self._process.stdin.flush()
        line = self._process.stdout.readline()
        self._log.seek(0)
        reply = json.loads(line) if line else {"error": self._log.read()[-3000:]}
        if "error" in reply:
            raise RuntimeError(f"{self.name}: {reply['error']}")
        return reply["result"]

    def close(self):
        self._process.communicate()
        self._log.close()
