import os
import subprocess
import sys
import time
import types

import numpy as np
import pytest
import torch

from torchopt.runtime.digest import digest, digest_parts

IMPORTS = """
import collections, dataclasses, enum, functools, logging, re, threading, types, typing
import networkx, numba, numpy as np, pandas as pd, scipy.sparse, scipy.interpolate, torch
"""
PROGRAMS = [  # each defines f, and is edited at the @
    "f = lambda x: x + @",
    "B = @\nf = lambda x: sum(x * B for _ in 'a')",
    "P = {'a': [{'b': @}]}\nf = lambda x: P",
    "P = {'a', 'b', 'c', ('d', @)}\nf = lambda x: P",
    "P = {name: @ for name in {'a', 'b', 'c', 'd'}}\nf = lambda x: P",
    "U = dataclasses.make_dataclass('U', ['w'], frozen=True, slots=True)\n"
    "f = {U(U(name)) for name in ('a', 'b', 'c', 'd', np.int64(@), np.int64(3))}",
    "class U: pass\nf = [U() for _ in range(60)]\n"
    "for k, u in enumerate(f): u.w, u.near, u.legs = k, set(f[k % 3 :: 3]), dict.fromkeys(f, 1)\n"
    "f[7].legs[f[9]] = @",
    "def f(x, *, w=@): return w",
    "def make(w): return lambda x: w\nf = make(@)",
    "def g(x): return f(x) + @\ndef f(x): return g(x)",
    "f = functools.partial(lambda x, w: w, w=@)",
    "g = functools.cache(lambda: @)\nf = lambda x: g()",
    "f = torch.no_grad()(lambda x: @)",
    "f = torch.vmap(lambda x: @)",
    "f = numba.njit(lambda x: @)",
    "f = np.vectorize(lambda x: @)",
    "class U:\n  def __call__(self, x): return @\nf = U()",
    "class A:\n  w = @\nclass U(A):\n  def m(self): return self.w\nf = U().m",
    "class U:\n  w = property(lambda self: @)\nf = U()",
    "class U:\n  w = staticmethod(lambda: @)\nf = U()",
    "class U:\n  __slots__ = ('w',)\nf = U()\nf.w = @",
    "U = dataclasses.make_dataclass('U', ['w'])\nf = U(@)",
    "f = collections.namedtuple('U', 'w')(@)",
    "f = enum.Enum('E', {'a': @}).a",
    "f = types.SimpleNamespace(w=@, log=logging.getLogger('a'), lock=threading.Lock())",
    "f = types.SimpleNamespace(w=@, rng=np.random.default_rng(), it=object())",
    "m = types.ModuleType('settings')\nm.W = @\nm.other = id(m)\nf = lambda x: m.W",
    "W = torch.zeros(5000, dtype=torch.bfloat16)\nW[2500] = @\nf = lambda x: W",
    "W = torch.tensor([[@, 0.0]])[:, 0]\nf = lambda x: W",
    "W = torch.tensor([[0, @]]).to_sparse()\nf = lambda x: W",
    "f = np.array([[0, @], [0, 0]]).T.dot",
    "f = np.ma.masked_equal([1, 2], @)",
    "f = scipy.sparse.csr_array([[0, @]])",
    "f = scipy.interpolate.CubicSpline([0, 1, 2], [0, @, 0])",
    "f = pd.DataFrame({'a': ['x'], 'b': [0.5]}, index=[@])",
    "f = networkx.Graph([(0, @)])",
    "f = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False))\nf[0].weight.data.fill_(@)",
    "f = torch.nn.LeakyReLU(@)",
    "class U(torch.nn.Module): pass\nf = U()\nf._w = @",
]


def defined(source):
    exec(IMPORTS + source, scope := {})
    return scope["f"]


def digests():
    return [digest(defined(program.replace("@", "1"))) for program in PROGRAMS]


@pytest.mark.parametrize("program", PROGRAMS)
def test_an_edit_changes_the_digest_and_nothing_else_does(program):
    first, again, edited = (digest(defined(program.replace("@", n))) for n in "112")
    assert first == again != edited


def test_a_scripts_classes_count_when_a_library_runs_the_script(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", pytest)
    program = "__name__ = '__main__'\nclass f:\n  w = @"
    assert digest(defined(program.replace("@", "1"))) != digest(defined(program.replace("@", "2")))


def test_another_process_computes_the_same_digest():
    code = "from tests.runtime.test_digest import digests; print(*digests())"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.split() == digests()


def test_comments_devices_and_unused_globals_do_not_count():
    plain = "on = 'cpu'\nmean = 1\ndef f(x):\n  'Old.'\n  return x.to(on).mean()"
    edited = "on = 'cuda:1'\nmean = 2\n\ndef f(x):\n  'New.'\n  # why\n  return x.to(on).mean()"
    assert digest_parts({"f": defined(plain)}) == digest_parts({"f": defined(edited)})
    assert digest(defined(plain)) != digest(defined(edited))  # a kernel may depend on any string


@pytest.mark.parametrize("clock", [time.time, time.monotonic, time.perf_counter])
def test_a_number_that_looks_like_the_time_changes_the_digest(clock):
    first, second = ({"f": defined(f"B = {clock() - k}\nf = lambda: B")} for k in (0.123, 1.123))
    assert digest(first) != digest(second)
    assert digest_parts(first) != digest_parts(second)


def test_an_import_in_the_body_is_followed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_settings.py").write_text("W = 1")
    f = defined("def f(x):\n  from my_settings import W\n  return W")
    before = digest(f)
    assert f(0) == 1
    assert digest(f) == before
    sys.modules["my_settings"].W = 2
    assert digest(f) != before
    del sys.modules["my_settings"]


def test_an_installed_package_is_followed_only_on_request(monkeypatch):
    from torchopt.runtime import seeds

    before = digest(seeds.generator), digest(seeds.generator, packages=["torchopt"])
    monkeypatch.setattr(seeds, "derive_seed", lambda seed: 0)
    assert digest(seeds.generator) == before[0]
    assert digest(seeds.generator, packages=["torchopt"]) != before[1]


@pytest.mark.parametrize("folder", ["target", "cluster/site-packages"])
def test_a_package_on_the_path_is_a_library_but_a_file_beside_it_is_not(tmp_path, folder):
    home = tmp_path / folder
    (home / "solver").mkdir(parents=True)
    (tmp_path / "target" / "solver-1.0.dist-info").mkdir(parents=True)

    def function(name, file, value):
        exec(compile(f"def f(): return {value}", file, "exec"), scope := {"__name__": name})
        return digest(scope["f"])

    installed, own = home / "solver" / "core.py", tmp_path / "target" / "mine.py"
    assert function("solver.core", installed, 1) == function("solver.core", installed, 2)
    assert function("mine", own, 1) != function("mine", own, 2)


def test_the_digests_of_parts_name_what_changed():
    f = defined("P = {'calls': 0, 'w': 1}\ndef f(x):\n  P['calls'] += 1")
    before = digest_parts({"f": f})
    f(0)
    assert dict(digest_parts({"f": f}).items() - before.items()).keys() == {"f.P['calls']"}


def test_shapes_types_and_deeply_nested_values_change_the_digest():
    values = [[1, 2], [[1], 2], [1, [2]], (1, 2), [1.0, 2], np.array([1, 2]), torch.tensor([1, 2])]
    for last in range(2):
        for _ in range(5000):
            last = types.SimpleNamespace(next=last)
        values.append(last)
    assert len(set(map(digest, values))) == len(values)
