"""Give the readers damaged files. Each must be read or refused, within a cap on time and memory.

python benchmarks/fuzz_readers.py [INPUTS_PER_READER] [FIRST_SEED]
"""

import io
import json
import random
import sys
import tempfile
import traceback
import warnings
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors import safe_open
from safetensors.numpy import save

from ridgeless import InputError, TableFeatures, load
from ridgeless.files.libsvm import read_libsvm
from ridgeless.files.source import TABLES, Source
from ridgeless.files.table import TableFile
from ridgeless.tables.encoding import fit_encoding

SECONDS, SPARE_BYTES = 5, 2**30
MODELS = sorted((Path(__file__).parent.parent / "tests/storage/format-1").glob("*.safetensors"))
PIECES = [
    *"\n\r\t ,;|\"'#%{}:-+.e0\x00\x1a\ufeffé²٣１",
    *["", "Total", "sum", "mean", "# ", "NA", "---", "1e999", "1e308", "-1e308", "1e-320", "9" * 400, "1,234", "kg"],
    *["03/04/25", "0001-01-01", "9999-12-31 23:59+14:00", "12:30", "1h 5m", "P1D", "99999999 days", "<2", "@data"],
    *["sep=;\n", "1 " * 3000, "a" * 20_000, "1" * 20_000, "," * 300, " " * 20_000, '"' * 999, "1." * 9000, "5:1"],
]
VALUES = [None, True, -1, 0, 2**70, 1e308, "", "x", [], [[]], [None], {}, {"$float": "nan"}, {"$tensor": "none"}]
ROWS = [f"{'abc'[row % 3]},{row}.5,{row + 10}/04/2025,{row} kg,{row % 2}" for row in range(12)]
CSV = "\n".join(["Title", "name,x,day,load,y", ",m,,kg,", *ROWS, "Total,72,,,6", "", "Source: us"])
ARFF = "@relation r\n@attribute a {x,y}\n@attribute 'b c' real\n@data\n" + "x,1\n'y',2.5\n?,4\n" * 3


def damaged(text, rng):
    for _ in range(rng.randint(1, 5)):
        start = rng.randrange(len(text) + 1)
        text = text[:start] + rng.choice(PIECES) + text[start + rng.choice([0, 0, 1, 5, 40]) :]
    return text


def read_table(path):
    if (source := Source(path)).format in TABLES:
        encoding, _ = fit_encoding(TableFile(source).read(), None, None, classes=False, keep=(), text=False)
        for _, table in TableFile(source).chunks(encoding.schema, {}, 20):
            encoding.transform(table)


def layout(path, rng):
    text = rng.choice([CSV, CSV.replace(",", " "), CSV.replace(",", ";"), "\n".join(ROWS[:2]), "a\n1\n2\n", ARFF])
    path.write_bytes(damaged(text, rng).encode())
    read_table(path)


@cache
def workbook_parts():
    with pd.ExcelWriter(stream := io.BytesIO(), engine="openpyxl") as writer:
        pd.DataFrame([row.split(",") for row in ROWS]).assign(z=1.5).to_excel(writer, index=False)
        writer.book.active.merge_cells("A2:A4")
    with zipfile.ZipFile(stream) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def workbook(path, rng):
    changed = rng.choice(["xl/worksheets/sheet1.xml", "xl/workbook.xml", "xl/styles.xml"])
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in workbook_parts().items():
            if name == changed:
                pieces = text.split('"')
                pieces[rng.randrange(1, len(pieces), 2)] = rng.choice([*PIECES, "A1:XFD1048576", "A:A", "XFD9"])
                text = '"'.join(pieces)
            archive.writestr(name, text)
    read_table(path)


def cells(path, rng):
    usual = rng.choice(["1.5", "1.234,5", "23/04/2025", "2025-04-23T10:00Z", "5 kg", "1h 30min", "9:30", "$5", "7"])
    texts = [damaged(usual, rng) if rng.random() < 0.2 else usual.replace("5", str(row)) for row in range(8)]
    frame = pd.DataFrame({"c": texts}, dtype=object)
    assert np.isfinite(TableFeatures().fit(frame[:6]).transform(frame[:6])).all()
    TableFeatures().fit(frame[:6]).transform(frame)


def libsvm(path, rng):
    path.write_bytes(damaged("+1 1:0.5 3:2 # a remark\n-1 qid:4 2:1e3\n" * 4, rng).encode())
    read_libsvm(Source(path))


def model(path, rng):
    """These files have no checksum of their JSON, so the changes reach the code that interprets it."""
    with safe_open(rng.choice(MODELS), "numpy") as file:
        tensors, metadata = {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118
    parent = tree = json.loads(metadata["model"])
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.9):
            break
        parent = parent[key]
    parent[key] = rng.choice(VALUES)
    data = bytearray(save(tensors, metadata | {"model": json.dumps(tree)}))
    if rng.random() < 0.2:
        data[rng.randrange(len(data))] = rng.randrange(256)
    path.write_bytes(data)
    load(path)


TARGETS = {target.__name__: target for target in (layout, workbook, cells, libsvm, model)}


def attempt(target, seed, path):
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # These are notes on the cells.
            TARGETS[target](path, random.Random(seed))
    except InputError:
        return "refused"
    return "read"


def main(count=2000, first=0):
    import resource
    import signal

    import psutil

    def overrun(*_):
        raise SystemExit(f"It took over {SECONDS} s.")

    pd.Series(["text"])  # Arrow reserves a gigabyte of addresses on first use, which must not count against the cap.
    signal.signal(signal.SIGPROF, overrun)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + SPARE_BYTES, resource.RLIM_INFINITY))
    warnings.simplefilter("error")
    faults = set()
    with tempfile.TemporaryDirectory() as folder:
        for target in TARGETS:
            for seed in range(first, first + count):
                signal.setitimer(signal.ITIMER_PROF, SECONDS)
                try:
                    attempt(target, seed, Path(folder, "input"))
                except (Exception, SystemExit) as error:
                    frames = traceback.extract_tb(error.__traceback__)
                    place = [f"{Path(f.filename).name}:{f.lineno}" for f in frames if "ridgeless" in f.filename][-2:]
                    if (fault := (type(error), *place)) not in faults:
                        print(target, seed, *place, repr(error)[:150], flush=True)
                    faults.add(fault)
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(f"{count:,} inputs for each of {len(TARGETS)} readers: {len(faults)} kind(s) of fault")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
