"""Print each dependency but torch at its lowest declared version. Older builds of torch take several GB.

python .ci/lowest.py pyproject.toml [EXTRA ...]
"""

import re
import sys
import tomllib
from pathlib import Path

path, *extras = sys.argv[1:]
project = tomllib.loads(Path(path).read_text())["project"]
requirements = project["dependencies"] + [one for extra in extras for one in project["optional-dependencies"][extra]]
for requirement in requirements:
    name, lowest = re.match(r"([\w-]+)>=([\d.]+)", requirement).groups()
    if name != "torch":
        print(f"{name}=={lowest}")
