import ast
import subprocess
import sys
from pathlib import Path

from absl.testing import absltest

import rlkit

PACKAGE = Path(rlkit.__file__).parent
LAYERS = {
    "policies": 1,
    "workers": 1,
    "experience": 2,
    "games": 2,
    "training": 3,
    "networks": 4,
    "algorithms": 5,
    "compat": 5,
    "export": 5,
    "loading": 5,
    "__init__": 5,
    "cli": 6,
    "__main__": 6,
}


def imports():
    """Yields (part of the package, file, imported name), for imports inside functions too."""
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((part, path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((part, path, f"{node.module}.{alias.name}") for alias in node.names)


def importers_of(*prefixes):
    return {part for part, _, name in imports() if name.startswith(prefixes)}


class LayerTest(absltest.TestCase):
    def test_imports_point_downward(self):
        ours = [(part, path, name) for part, path, name in imports() if name.startswith("rlkit.")]
        self.assertNotEmpty(ours)
        for part, path, name in ours:
            self.assertLessEqual(
                LAYERS.get(name.split(".")[1], 0), LAYERS.get(part, 0), (path, name)
            )

    def test_only_networks_import_tensorflow(self):
        self.assertEqual(importers_of("tensorflow", "keras"), {"networks"})

    def test_only_the_command_line_imports_flags(self):
        self.assertEqual(importers_of("absl"), {"cli"})

    def test_only_spaces_knows_the_space_classes(self):
        self.assertEqual(importers_of("gymnasium.spaces"), {"spaces"})

    def test_only_what_talks_to_workers_pickles(self):
        picklers = {path.name for _, path, name in imports() if "pickle" in name}
        self.assertEqual(picklers, {"messages.py", "sources.py"})

    def test_nothing_uses_tensorflow_1(self):
        for path in PACKAGE.rglob("*.py"):
            self.assertNotIn("compat.v1", path.read_text())

    def test_importing_has_no_side_effects(self):
        program = (
            "import random, sys; state = random.getstate(); import rlkit;"
            "assert random.getstate() == state;"
            "rlkit.evaluate, rlkit.load_policy, rlkit.nash_conv;"
            "assert not {'tensorflow', 'keras', 'absl.flags'} & set(sys.modules)"
        )
        subprocess.run([sys.executable, "-c", program], check=True)

    def test_every_public_name_loads(self):
        for name in rlkit.__all__:
            self.assertIsNotNone(getattr(rlkit, name))
