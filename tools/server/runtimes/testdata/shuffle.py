"""Changes files at random, and finds out what changed by reading them all.

Usage: shuffle.py note|change|compare ROUND
"""

import contextlib
import json
import os
import random
import shutil
import sys
from pathlib import Path

# Parts of the image, with files and folders of their own.
ROOTS = ["/etc/apt", "/etc/skel", "/srv", "/usr/share/git-core"]


def walk():
    found = {}
    for root in ROOTS:
        for folder, folders, files in os.walk(root):
            for name in folders + files:
                path = Path(folder, name)
                if path.is_symlink():
                    found[str(path)] = "link " + os.readlink(path)
                elif path.is_dir():
                    found[str(path)] = None
                else:
                    found[str(path)] = path.read_bytes().hex()
    return found


def change(dice):
    found = walk()
    folders = ROOTS + sorted(path for path in found if found[path] is None)
    files = sorted(path for path in found if found[path] and found[path][:5] != "link ")
    new, fresh = Path(dice.choice(folders), dice.choice("abcdef")), str(dice.random())
    old, file = Path(dice.choice(sorted(found))), Path(dice.choice(files))
    match dice.randrange(8):
        case 0 | 1:
            new.mkdir()
        case 2 | 3 if not new.is_symlink():
            new.write_text(fresh)
        case 4:
            file.write_text(fresh)
        case 5:
            new.symlink_to("/nowhere/" + fresh)
        case 6 if old.is_dir():
            shutil.rmtree(old)
        case 6:
            old.unlink()
        case 7:
            # To a name never used before, so that the same contents mean the same file.
            old.rename(new.with_name(fresh))


def compare(before, after):
    lines = []
    for path in before.keys() | after.keys():
        was, now = before.get(path, ...), after.get(path, ...)
        if ... not in (was, now) and None not in (was, now):
            lines += [(path, "changed")] * (was != now)
        elif was != now:
            lines += [(path, "removed")] * (was is not ...) + [(path, "added")] * (now is not ...)
    return sorted(f"{change} {path}" for path, change in lines)


command, number = sys.argv[1:]
notes = Path("/dev/shm", number)
if command == "note":
    notes.write_text(json.dumps(walk()))
elif command == "change":
    dice = random.Random(int(number))
    for _ in range(40):
        with contextlib.suppress(OSError):
            change(dice)
else:
    print("\n".join(compare(json.loads(notes.read_text()), walk())))
