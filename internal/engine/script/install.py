# Installs the requirements in $DEPENDENCIES, with the arguments as pip's.
import base64
import os
import sys

with open("/tmp/requirements.txt", "wb") as file:
    file.write(base64.b64decode(os.environ["DEPENDENCIES"]))
options = [
    "--requirement=/tmp/requirements.txt",
    "--target=/dependencies",
    "--upgrade",
    "--quiet",
    "--no-cache-dir",
    "--no-input",
    "--disable-pip-version-check",
    "--retries=1",
]
os.execv(sys.executable, [sys.executable, "-m", "pip", "install", *options, *sys.argv[1:]])
