"""In each program `«old|new»` marks an edit, and `total` is the cached action."""

import re

import pytest

from headrace_core.fingerprint import changed_parts

ACTION, TAX, RATE, CART, ADD = (
    f"{piece} in shop.py"
    for piece in ("action `total`", "helper `tax`", "constant `RATE`", "class `Cart`", "method `Cart.add`")
)
IMPORTS = """
import abc, array, collections, contextlib, dataclasses, datetime, decimal, enum, functools, importlib, operator
import pathlib, re, struct, sys, types, typing, uuid, zoneinfo, msgspec, pydantic
"""
RATES = "\n#: rates.py\ndef tax(x): return x * «1|2»"
FAR_TAX = "helper `tax` in rates.py"
PACKAGE = "\n#: pkg/__init__.py\n#: pkg/sub.py\ndef tax(x): return x * «1|2»"
SUB_TAX = "helper `tax` in pkg/sub.py"
USES_TAX = "\ndef total(x): return tax(x)"
USES_CART = "\ndef total(x): return Cart()"
EDITED_ADD = "\n def add(self): return «1|2»"
EDITED_CART = "class Cart:" + EDITED_ADD
MODEL = "class Cart(pydantic.BaseModel):\n"
LIBRARY = """
#: site-packages/acme/__init__.py
def tax(x): return x
#: site-packages/acme_tools-1.dist-info/RECORD
acme/__init__.py,,
#: site-packages/acme_tools-1.dist-info/METADATA
Name: acme-tools
Version: «1.0|1.1»
"""

EDITS = {
    "body": ("def total(x): return x «+|-» 1", ACTION),
    "type of a literal": ("def total(x): return «1|1.0»", ACTION),
    "sign of zero": ("def total(x): return «0.0|-0.0»", ACTION),
    "returned string": ("def total(x):\n 'a'\n return '«a|b»'", ACTION),
    "condition": ("def total(x):\n if «x|not x»: return 1\n return 2", ACTION),
    "indentation": ("def total(x):\n for y in x:\n  print(y)\n« |  »print(x)", ACTION),
    "reach of a try": ("def total(x):\n« x()\n try:| try:\n  x()»\n  x.y()\n except OSError: pass", ACTION),
    "keyword": ("def total(x): return x(«a|b»=1)", ACTION),
    "order of stores": ("def total(x, y):\n «a, b|b, a» = x, y\n return a - b", ACTION),
    "nested function": ("def total(x): return [(lambda: y * «1|2»)() for y in x]", ACTION),
    "default": ("def total(x=«1|True»): return x", ACTION),
    "keyword default": ("def tax(*, x=[«1|2»]): return x" + USES_TAX, TAX),
    "helper": ("def tax(x): return «1|2»" + USES_TAX, TAX),
    "helper in a comprehension": ("def tax(x): return «1|2»\ndef total(x): return [tax(y) for y in x]", TAX),
    "recursive helper": ("def tax(x): return total(x - «1|2»)" + USES_TAX, TAX),
    "shadowed builtin": ("«|def abs(x): return 0»\ndef total(x): return abs(x)", ACTION),
    "standard function": ("from math import «floor|ceil» as tax" + USES_TAX, ACTION),
    "standard module": ("import «math|cmath» as m\ndef total(x): return m.sqrt(x)", ACTION),
    "patched module": ("def tax(x): return «1|2»\nabc.patched = tax\ndef total(x): return abc.patched(x)", TAX),
    "function attribute": ("def tax(x): return tax.rate\ntax.rate = «1|2»" + USES_TAX, TAX),
    "imported helper": ("from rates import tax" + USES_TAX + RATES, FAR_TAX),
    "module attribute": ("import rates\ndef total(x): return rates.tax(x)" + RATES, FAR_TAX),
    "package attribute": ("import pkg.sub\ndef total(x): return pkg.sub.tax(x)" + PACKAGE, SUB_TAX),
    "module and getattr": ("import rates\ndef total(x): return getattr(rates, x)" + RATES, FAR_TAX),
    "module as a default": ("import rates\ndef total(x, m=rates): return m.tax(x)" + RATES, FAR_TAX),
    "either module": ("import rates\ndef total(x): return (rates if x else re).tax(x)" + RATES, FAR_TAX),
    "module's __getattr__": (
        "import rates\ndef total(x): return rates.other\n#: rates.py\ndef __getattr__(name): return «1|2»",
        "helper `__getattr__` in rates.py",
    ),
    "globals()": ("def tax(x): return «1|2»\ndef total(x): return globals()[x]", TAX),
    "own module": ("def tax(x): return «1|2»\ndef total(x): return getattr(sys.modules[__name__], x)", TAX),
    "lazy import": ("def total(x):\n import rates\n return rates.tax(x)" + RATES, FAR_TAX),
    "lazy from": ("def total(x):\n from rates import tax as t\n return lambda: t(x)" + RATES, FAR_TAX),
    "lazy dotted": ("def total(x):\n import pkg.sub\n return pkg.sub.tax(x)" + PACKAGE, SUB_TAX),
    "lazy alias": ("def total(x):\n import pkg.sub as s\n return s.tax(x)" + PACKAGE, SUB_TAX),
    "lazy submodule": ("def total(x):\n from pkg import sub\n return sub.tax(x)" + PACKAGE, SUB_TAX),
    "lazy relative": (
        "from pkg.a import total\n#: pkg/a.py\ndef total(x):\n from .sub import tax\n return tax(x)" + PACKAGE,
        SUB_TAX,
    ),
    "lazy namespace package": (
        "def total(x):\n from ns import rates\n return rates.tax(x)" + RATES.replace("rates", "ns/rates"),
        FAR_TAX,
    ),
    "lazy global": (
        "def load():\n global rates\n import rates\ndef total(x): return load() or rates.tax(x)" + RATES,
        FAR_TAX,
    ),
    "lazy plugin": (
        "RATE = []\ndef load(): import plugin\ndef total(x): return RATE, load()\n"
        "#: plugin.py\nimport shop\nshop.RATE.append(«1|2»)",
        RATE,
    ),
    "import_module": ("def total(x): return importlib.import_module('rates').tax(x)" + RATES, FAR_TAX),
    "__import__": ("def total(x): return __import__('pkg.sub').sub.tax(x)" + PACKAGE, SUB_TAX),
    "closure": ("def make(n): return lambda: n\ntotal = make(«1|2»)", "closure variable `n` in shop.py"),
    "captured module": ("def make():\n import rates\n return lambda: rates.tax(1)\ntotal = make()" + RATES, FAR_TAX),
    "decorator": (
        "def twice(f):\n @functools.wraps(f)\n def run(x): return f(x) * «2|3»\n return run\n@twice" + USES_TAX,
        "helper `twice.run` in shop.py",
    ),
    "decorated": ("def deco(f): return lambda x: f(x)\n@deco\ndef tax(x): return «1|2»" + USES_TAX, TAX),
    "lru_cache": ("@functools.lru_cache\ndef tax(x): return «1|2»" + USES_TAX, TAX),
    "contextmanager": ("@contextlib.contextmanager\ndef tax(x): yield «1|2»" + USES_TAX, TAX),
    "validate_call": ("@pydantic.validate_call\ndef tax(x: int): return «1|2»" + USES_TAX, TAX),
    "singledispatch": (
        "@functools.singledispatch\ndef tax(x): pass\n@tax.register\ndef _(x: int): return «1|2»" + USES_TAX,
        "helper `_` in shop.py",
    ),
    "partial": ("RATE = functools.partial(round, ndigits=«1|2»)\ndef total(x): return RATE(x)", RATE),
    "partial's function": ("def tax(x): return «1|2»\ntotal = functools.partial(tax, 1)", "action `tax` in shop.py"),
    "bound method": (EDITED_CART + "\ntax = Cart().add" + USES_TAX, ADD),
    "callable instance": (
        "class Cart:\n def __call__(self): return «1|2»\ntotal = Cart()",
        "method `Cart.__call__` in shop.py",
    ),
    "method": (EDITED_CART + USES_CART, ADD),
    **{
        wrapper: (f"class Cart:\n @{wrapper}" + EDITED_ADD + USES_CART, ADD)
        for wrapper in (
            *("property", "classmethod", "staticmethod", "functools.cached_property", "functools.cache"),
            *("functools.singledispatchmethod", "abc.abstractmethod"),
        )
    },
    "kind of property": ("class lazy(property): pass\nclass Cart:\n @lazy" + EDITED_ADD + USES_CART, ADD),
    "class attribute": ("class Cart: size = «1|2»" + USES_CART, CART),
    "base": (EDITED_CART + "\nclass Big(Cart): pass\ndef total(x): return Big()", ADD),
    "metaclass": ("class Cart(type):" + EDITED_ADD + "\nclass A(metaclass=Cart): pass\ndef total(x): return A", ADD),
    "dataclass default": ("@dataclasses.dataclass\nclass Cart: size: int = «1|2»" + USES_CART, CART),
    "dataclass factory": (
        "def tax(): return «1|2»\n@dataclasses.dataclass(slots=True)\n"
        "class Cart: size: int = dataclasses.field(default_factory=tax)" + USES_CART,
        TAX,
    ),
    "named tuple": ("class Cart(typing.NamedTuple): size: int = «1|2»" + USES_CART, CART),
    "typed dict": ("class Cart(typing.TypedDict): size: «int|str»" + USES_CART, CART),
    "struct default": ("class Cart(msgspec.Struct): size: int = «1|2»" + USES_CART, CART),
    "struct factory": ("class Cart(msgspec.Struct): size: object = «[]|{}»" + USES_CART, CART),
    "struct option": ("class Cart(msgspec.Struct, omit_defaults=«True|False»): pass" + USES_CART, CART),
    "sort key": ("def tax(a, b): return «1|2»\nKEY = functools.cmp_to_key(tax)\ndef total(x): return KEY", TAX),
    "model default": (MODEL + " size: int = «1|2»" + USES_CART, CART),
    "model constraint": (MODEL + " size: int = pydantic.Field(gt=«1|2»)" + USES_CART, CART),
    "model config": (MODEL + " model_config = {'strict': «True|False»}" + USES_CART, CART),
    "model private": (MODEL + " _size: int = «1|2»" + USES_CART, CART),
    "model validator": (MODEL + " a: int\n @pydantic.field_validator('a')\n def add(c, v): «1|v()»" + USES_CART, ADD),
    "model docstring": (MODEL + " '«a|b»'" + USES_CART, CART),
    "docstring in a schema": (
        "class Cart(enum.Enum):\n '«a|b»'\n A = 1\nclass M(pydantic.BaseModel): c: Cart\ndef total(x): return M",
        CART,
    ),
    "docstring that is read": ("def tax(x): '«a|b»'\ndef total(x): return tax.__doc__", TAX),
    "module docstring": (
        "import rates\ndef total(x): return rates.__doc__\n#: rates.py\n'«a|b»'",
        "constant `__doc__` in rates.py",
    ),
    "enum member": ("class Cart(enum.Enum): A = «1|2»" + USES_CART, CART),
    "argument type": (EDITED_CART + "\ndef total(x: list[Cart] | None): return x", ADD),
    "return type": (EDITED_CART + "\ndef total(x) -> Cart: return x", ADD),
    "quoted type": ("def total(x: 'dict[str, \"Cart\"]'): return x\n" + EDITED_CART, ADD),
    "forward reference": ("Alias = typing.Optional['Cart']\ndef total(x: Alias): return x\n" + EDITED_CART, ADD),
    "type variable": (EDITED_CART + "\nT = typing.TypeVar('T', bound=Cart)\ndef total(x: T): return x", ADD),
    "field type": (EDITED_CART + "\n@dataclasses.dataclass\nclass A: c: 'Cart'\ndef total(x: A): return x", ADD),
    "postponed type": (
        "from a import total\n#: a.py\nfrom __future__ import annotations\nimport shop\n"
        "def total(x: shop.Cart): return x\n#: shop.py\n" + EDITED_CART + "\nfrom a import total",
        ADD,
    ),
    "subclass": ("class A: pass\nclass B(A): pass\nclass Cart(B):" + EDITED_ADD + "\ndef total(x: A): pass", ADD),
    "implementer of a protocol": (
        "class A(typing.Protocol):\n def add(self): ...\n" + EDITED_CART + "\ndef total(x: A): return x.add()",
        ADD,
    ),
    "virtual subclass": ("class A(abc.ABC): pass\n@A.register\n" + EDITED_CART + "\ndef total(x: A): pass", ADD),
    "__subclasses__": ("class A: pass\nclass Cart(A):" + EDITED_ADD + "\ndef total(): return A.__subclasses__()", ADD),
    "stand-in": (
        "class A:\n def __fingerprint__(self): return self.n\nRATE = A()\nRATE.n = «1|2»\ndef total(): return RATE",
        RATE,
    ),
    "library": ("from acme import tax" + USES_TAX + LIBRARY, "library `acme-tools`"),
    "library module": ("import acme\ndef total(x): return acme.tax(x)" + LIBRARY, "library `acme-tools`"),
    "lazy library": ("def total(x):\n import acme\n return acme.tax(x)" + LIBRARY, "library `acme-tools`"),
    **{
        f"library's decorator, copied as {state}": (
            "import acme\n@acme.Wrap\ndef tax(x): return «1|2»"
            + USES_TAX
            + LIBRARY.replace("«1.0|1.1»", "1").replace(
                "def tax(x): return x",
                "import functools, threading\nclass Wrap:\n def __init__(self, f):\n"
                "  functools.update_wrapper(self, f).lock = threading.Lock()\n"
                f" def __reduce__(self): return {state}",
            ),
            TAX,
        )
        for state in ("'tax'", "getattr, ('tax',)")
    },
    "library from a folder": (
        "from acme import tax"
        + USES_TAX
        + LIBRARY.replace("«1.0|1.1»", "1").replace(",,", ",sha256=«a|b»,1")
        + "#: site-packages/acme_tools-1.dist-info/direct_url.json\n{}",
        "library `acme-tools`",
    ),
    "installed action": (
        "from acme import tax as total" + LIBRARY.replace("«1.0|1.1»", "1").replace("return x", "return «1|2»"),
        "action `tax` in acme/__init__.py",
    ),
}

CONSTANTS = [
    *("«1|2»", "«1|True»", "«'a'|b'a'»", "10 ** «5000|5001»", "«[1]|(1,)»", "{«1|2», 'a'}", "{'a': [{'b': «1|2»}]}"),
    *("{«'a': 1, 'b': 1|'b': 1, 'a': 1»}", "re.compile('a', «0|re.I»)", "pathlib.Path('«a|b»')"),
    *("decimal.Decimal('«1.0|1.00»')", "datetime.datetime(2020, 1, «1|2», tzinfo=datetime.UTC)", "re.«I|M»"),
    *("re.I | re.«S|M»", "zoneinfo.ZoneInfo('«UTC|Asia/Tokyo»')", "uuid.UUID(int=«1|2»)", "struct.Struct('«i|q»')"),
    *("typing.Literal[«1|2»]", "typing.Annotated[int, «1|2»]", "array.array('«i|I»', [1])", "bytearray(b'«a|b»')"),
    *("collections.defaultdict(«int|list»)", "collections.deque([1], «1|2»)", "collections.Counter('«a|b»')"),
    *("collections.OrderedDict(a=«1|2»)", "types.MappingProxyType({1: «1|2»})", "types.SimpleNamespace(a=«1|2»)"),
    *("{1: «1|2»}.values()", "operator.itemgetter(«1|2»)", "ValueError(«1|2»)", "slice(«1|2»)", "range(«1|2»)"),
    *("pydantic.TypeAdapter(list[«int|str»])", "Plain(«1|2»)", "Slotted(«1|2»)", "Model(a=«1|2»)", "Text('«a|b»')"),
    *("Pair(1, «1|2»)", "Table(a=«1|2»)", "{Kind.A, Kind.«B|C»}", "'«a|b»'.join", "re.compile('«a|b»').match"),
    *("pydantic.SecretStr('«a|b»')", "decimal.Context(prec=«1|2»)", "collections.ChainMap({1: «1|2»})"),
]
TYPES = """
class Plain:
    def __init__(self, a): self.a = a
class Slotted:
    __slots__ = ("__a", "unset")
    def __init__(self, a): self.__a = a
class Model(pydantic.BaseModel): a: int
class Text(str): pass
class Table(dict): pass
Pair = collections.namedtuple("Pair", "a b")
Kind = enum.Enum("Kind", "A B C")
def total(): return RATE
RATE = """

NON_EDITS = {
    "comment": "def total(x):\n« # why\n|» return x",
    "docstring added": "def total(x):\n«| 'Why.'\n» return x, None, 'a'",
    "docstrings": "class Cart:\n '«a|b»'\n @property\n def add(self): '«a|b»'" + USES_CART,
    "nested docstrings": "def total(x):\n class A:\n«|  'a'\n»  def f(self):\n«|   'b'\n»   return 1\n return A",
    "dataclass docstring": "@dataclasses.dataclass\nclass Cart:\n«| 'a'\n» size: object = object()" + USES_CART,
    "move": "«def tax(x): return 1|»" + USES_TAX + "\n«|\n\ndef tax(x): return 1»",
    "methods reordered": "class Cart:\n def «a|b»(self): pass\n def «b|a»(self): pass" + USES_CART,
    "reformat": "def total(x, y):\n if (x and«|\n» y) or«|\\\n» x.z:«|\n  » return [x,«|\n» y, «'a'|\"a\"»]",
    "unused helper": "def other(): return «1|2»\ndef total(x): return x",
    "unused attribute": "import rates\ndef total(x): return rates.A" + RATES + "\nA = 1",
    "unused lazy attribute": "def total(x):\n import rates\n return rates.A" + RATES + "\nA = 1",
    "sibling class": "class A: pass\nclass B(A): pass\nclass Cart(A):" + EDITED_ADD + "\ndef total(x: B): pass",
    "order of a set": "RATE = {«0, 8|8, 0»}\ndef total(x): return RATE",
    "logger": "import logging\nlog = logging.getLogger('«a|b»')\ndef total(x): log.info(x)",
    "structlog": "import structlog\nlog = structlog.get_logger(a=«1|2»)\ndef total(x): log.info(x)",
    "library's source": "from acme import tax" + USES_TAX + LIBRARY.replace("«1.0|1.1»", "1").replace("n x", "n «1|2»"),
}


def versions(source):
    return [IMPORTS + re.sub("«(.*?)\\|(.*?)»", side, source, flags=re.DOTALL) for side in (r"\1", r"\2")]


def assert_noticed(projects, source, piece):
    before, after = versions(source)
    old, again, new = (projects.fingerprint(text) for text in (before, before, after))
    assert new.current()
    assert (old.digest, old.parts) == (again.digest, again.parts)
    assert old.digest != new.digest
    assert f"{piece} changed" in changed_parts(old.parts, new.parts)


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_changes_the_digest_and_is_named(projects, edit):
    assert_noticed(projects, *EDITS[edit])


@pytest.mark.parametrize("constant", CONSTANTS)
def test_a_constant_counts_by_value(projects, constant):
    assert_noticed(projects, TYPES + constant, RATE)


@pytest.mark.parametrize("change", NON_EDITS)
def test_what_cannot_affect_the_result_does_not_count(projects, change):
    old, new = map(projects.fingerprint, versions(NON_EDITS[change]))
    assert (old.digest, old.parts) == (new.digest, new.parts)


def test_only_the_edited_piece_is_blamed(projects):
    source = "RATE = «1|2»\ndef tax(x): return RATE" + USES_TAX
    old, new = map(projects.fingerprint, versions(source))
    assert changed_parts(old.parts, new.parts) == [f"{RATE} changed"]


def test_pieces_that_come_and_go_are_named():
    assert changed_parts({"a": "1", "b": "1"}, {"a": "1", "c": "1"}) == ["c is new", "b is no longer used"]


@pytest.mark.parametrize(
    "source",
    [
        "A, B = object(), object()\nC = «A|B»\ndef total(): return A is C, B",
        "def make(n): return lambda: n\nA, B = make(«1|2»), make(«2|1»)\ndef total(): return A() - B()",
    ],
)
def test_swapping_things_that_look_alike_changes_the_digest(projects, source):
    old, new = map(projects.fingerprint, versions(source))
    assert old.digest != new.digest
