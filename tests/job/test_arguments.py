"""An argument arrives equal and with its type, or is refused at enqueue by name."""

import enum
import json
import re
import threading
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    NewType,
    Optional,
    TypedDict,
    TypeVar,
    Union,
    Unpack,
)
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.waiting import drain, until

from fairkiq import ArgumentError, ConfigError
from fairkiq.job.arguments.codec import Codec


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Line:
    sku: UUID
    price: Decimal


class Point(msgspec.Struct):
    x: int
    colour: Colour


class Customer(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True)
    id: UUID = pydantic.Field(alias="customerId")
    since: date = date(2020, 1, 1)


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    tricks: int = 0


class Aliased(pydantic.BaseModel):
    read: int = pydantic.Field(validation_alias="r")
    written: int = pydantic.Field(serialization_alias="w")
    deep: int = pydantic.Field(validation_alias=pydantic.AliasPath("a", 0))


class Open(pydantic.BaseModel, extra="allow"):
    _note: str = ""
    _history: list[str] = pydantic.PrivateAttr(default_factory=list)
    _lock: object = pydantic.PrivateAttr(default_factory=threading.Lock)


def with_a_history():
    (model := Open())._history.append("lost")
    return model


def with_a_note():
    (model := Open())._note = "lost"
    return model


Pet = Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
type Json = int | str | list[Json] | dict[str, Json] | None
type Pair[T] = tuple[T, T]
OldJson = Union[int, list["OldJson"]]  # noqa: UP007


@dataclass
class Box[T]:
    content: T
    pets: list[Pet]
    notes: Json = None
    inner: Box[T] | None = None


@dataclass
class Wider:
    sku: UUID
    price: Decimal
    count: int


@dataclass
class Careless:
    hidden: Any = field(compare=False)


class Span(NamedTuple):
    path: Path
    pet: Pet


class Options(TypedDict, total=False):
    since: date
    pet: Pet


class Job(msgspec.Struct):
    path: Path
    cat: Cat


class Slug(str): ...


OrderId = NewType("OrderId", UUID)
REPEATED_HOUR = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))


def taking(app, annotation, seen=None):
    def take(value, *, again=None):
        seen.extend([value, again])

    if annotation is not None:
        take.__annotations__ = {"value": annotation, "again": annotation}
    return app.job(take)


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (UUID, uuid4()),
        (OrderId, uuid4()),
        (Optional[UUID], None),  # noqa: UP045
        ("UUID | None", uuid4()),
        (Decimal, Decimal("0.10")),
        (datetime, datetime(2027, 1, 4, 12, 0, 0, 123456, UTC)),
        (datetime, datetime(2027, 1, 4)),
        (timedelta, timedelta(days=1, microseconds=5)),
        (Colour, Colour.RED),
        (bytes, bytes(range(256))),
        (Line, Line(uuid4(), Decimal("9.99"))),
        (list[Line], [Line(uuid4(), Decimal(1))]),
        (Point, Point(1, Colour.RED)),
        (Customer, Customer(customerId=uuid4())),
        (list[Customer] | None, [Customer(customerId=uuid4())]),
        (dict[int, str], {1: "one"}),
        (tuple[int, str], (1, "one")),
        (frozenset[int], frozenset({1, 2})),
        (Literal["a", "b"], "a"),
        (float, 1.0),
        (int, 2**200),
        (list[int], [-(2**64) - 1]),
        (None, {"a": [2**70, 1.0, None, True, "Zoë ☃", {}, []]}),
        (None, nested(97)),
        (None, ["[" * 500, '\\"{' * 500, [[]] * 500]),
        (Any, "text"),
        ("OnlyForTypeCheckers", 7),
        (UUID | str, "plain"),
        (UUID | str, str(UUID(int=7))),
        (Aliased, Aliased(r=1, written=2, a=[3])),
        (Pet, Dog(tricks=2)),
        (dict[str, Pet], {"a": Cat(), "b": Dog()}),
        (Line | Wider, Wider(uuid4(), Decimal(1), 2)),
        (date | datetime, datetime(2027, 1, 4, 12)),
        (Json, {"a": [1, {"b": [None, "c"]}]}),
        (OldJson, [1, [2]]),
        (Pair[UUID], (uuid4(), uuid4())),
        (Box[date], Box(date.max, [Dog()], [[1]], Box(date.min, []))),
        (Span, Span(Path("a"), Cat())),
        (Options, {"since": date.min, "pet": Dog()}),
        (Job, Job(Path("a"), Cat())),
        (Path, Path("/tmp/a b")),
        (dict[Path, IPv4Address], {Path("a"): IPv4Address("192.0.2.1")}),
        (tuple[ZoneInfo, Fraction, complex], (ZoneInfo("Asia/Tokyo"), Fraction(1, 3), 1j)),
        (pydantic.HttpUrl, pydantic.HttpUrl("https://example.test/a")),
        (list[pydantic.AwareDatetime], [datetime.now(UTC)]),
        (pydantic.PositiveInt, 7),
        (Literal[Colour.RED, "none"], Colour.RED),
        (Iterable[UUID], [uuid4()]),
        (deque[date], deque([date.min])),
        (Counter[str], Counter("aab")),
        (OrderedDict[str, date], OrderedDict(b=date.min, a=date.max)),
        (Slug, Slug("a-b")),
        (TypeVar("T", bound=UUID), uuid4()),
        (object, [1]),
        (Cat | dict[str, Any], {"kind": "cat", "lives": 9}),
        (Cat | dict[str, Any], {}),
        (Iterable[str], "text"),
        (Iterable[str], {"a": 1}),
    ],
)
async def test_values_arrive_whole(app, store, annotation, value):
    seen = []
    taking(app, annotation, seen).enqueue(value, again=value)
    await drain(app, store)
    assert seen == [value, value]
    assert [type(arrived) for arrived in seen] == [type(value)] * 2


async def test_a_time_in_the_hour_that_repeats_is_accepted(app, store):
    seen = []
    taking(app, list[datetime], seen).enqueue([REPEATED_HOUR])
    await drain(app, store)
    assert seen[0][0].timestamp() == REPEATED_HOUR.timestamp()


async def test_star_parameters_are_typed_too(app, store):
    seen = []

    @app.job
    def spread(*ids: UUID, **prices: Decimal):
        seen.append((ids, prices))

    spread.enqueue(one := uuid4(), tea=Decimal("1.50"))
    await drain(app, store)
    assert seen == [((one,), {"tea": Decimal("1.50")})]


cyclic = []
cyclic.append(cyclic)


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (None, uuid4(), "would arrive as '.*Annotate it"),
        (None, Decimal(1), "would arrive as '1'"),
        (None, b"bytes", "Annotate it"),
        (None, datetime.now(UTC), "Annotate it"),
        (None, {1: "one"}, "string keys"),
        (None, (1, 2), r"would arrive as \[1, 2\]"),
        (None, float("nan"), "no NaN"),
        (None, {"deep": [float("inf")]}, "finite numbers"),
        (float | None, float("nan"), "no NaN"),
        (None, object(), "JSON cannot hold"),
        (None, "\ud800", "cannot be sent"),
        pytest.param(int, 10**5000, "cannot be sent", id="5000 digits"),
        (None, nested(98), "97 levels"),
        pytest.param(None, nested(5000), "97 levels", id="very deep"),
        pytest.param(None, cyclic, "contains itself", id="cyclic"),
        pytest.param(bytes, b"x" * 6_100_000, "limit is 8,000,000", id="large"),
        pytest.param(str, "x" * 8_000_001, "limit is 8,000,000", id="long"),
        (int, "7", "Expected `int`, got `str`"),
        (int, True, "Expected `int`, got `bool`"),
        (str, None, "Expected `str`, got `null`"),
        (UUID, str(UUID(int=7)), "exactly the annotated type"),
        (list[int], [1, "2"], r"at `\$\[1\]`"),
        (Login, Login(password="secret"), "a part that is not shown"),
        ("OnlyForTypeCheckers", uuid4(), "importable at run time"),
        (UUID | str, uuid4(), "annotation cannot be read"),
        (Open, Open(day=date.min), "would arrive as .*'0001-01-01'"),
        (Open, with_a_note(), "a part that is not shown"),
        (Open, with_a_history(), "a part that is not shown"),
        (pydantic.BaseModel, Cat(), "does not fit its annotation"),
        (Careless, Careless(uuid4()), "would arrive as"),
        (Json, [1.5], "does not fit"),
        pytest.param(None, ["x" * 1_000_000] * 3000, "limit is 8,000,000", id="repeated"),
    ],
)
def test_what_would_not_arrive_whole_is_refused(app, annotation, value, message):
    with pytest.raises(ArgumentError, match=f"Argument 'value' of take .*{message}") as raised:
        taking(app, annotation).bind(value)
    assert len(str(raised.value)) < 600


class Address(pydantic.BaseModel, extra="forbid"):
    city: str
    zip: str | None = None


class Update(pydantic.BaseModel):
    a: int
    b: int | None = None
    id: UUID = pydantic.Field(default_factory=uuid4)
    homes: dict[str, list[Address]] = {}


class Updates(pydantic.RootModel[list[Update]]): ...


class Patch(pydantic.BaseModel):
    name: str = None
    age: int = None


@pytest.mark.parametrize(
    "model",
    [
        Update(a=1),
        Patch(age=7),
        Update(a=1, b=None, homes={"x": [Address(city="Oslo"), Address(city="Rome", zip=None)]}),
        Updates([Update(a=1), Update(a=2, b=3)]),
    ],
)
async def test_a_partial_update_stays_partial(app, store, model):
    seen = []
    app.client_middleware.add(lambda job: (yield))
    taking(app, type(model), seen).enqueue(model)
    await drain(app, store)
    assert seen[0] == model
    assert seen[0].model_dump(exclude_unset=True) == model.model_dump(exclude_unset=True)


class Money:
    def __init__(self, cents):
        self.cents = cents


@dataclass
class Pattern:
    compiled: re.Pattern


@dataclass
class Bill:
    total: Money
    rule: Pattern


async def test_an_app_registers_its_own_types(app, store, make_app):
    currency = ContextVar("currency")
    app.propagate(currency, Money)

    @app.job(track=60, unique=True)
    def add(bills: list[Bill], tip: Money | None) -> Money:
        assert bills[0].rule.compiled.match("aa")
        return Money(bills[0].total.cents + tip.cents + currency.get().cents)

    bills = [Bill(Money(5), Pattern(re.compile("a+")))]
    with pytest.raises(ArgumentError, match="'bills' of add .*register_type"):
        add.enqueue(bills, None)
    app.register_type(Money, lambda money: money.cents, Money)
    app.register_type(
        Pattern, lambda one: one.compiled.pattern, lambda text: Pattern(re.compile(text))
    )
    token = currency.set(Money(100))
    ref, again = add.enqueue(bills, Money(2)), add.enqueue(bills, Money(2))
    currency.reset(token)
    await drain(app, store)
    assert (ref.result().cents, again.reason) == (107, "duplicate")
    with pytest.raises(ArgumentError, match="cannot hold a Money"):
        taking(make_app(), Money).enqueue(Money(1))
    with pytest.raises(ConfigError, match="registered already"):
        app.register_type(Money, str, Money)


def test_a_registered_type_that_would_come_back_changed_is_refused(app):
    app.register_type(Money, lambda money: money.cents, Money)
    with pytest.raises(ArgumentError, match="'value' of take .*would arrive"):
        taking(app, Money).bind(Money(Decimal("1.50")))


async def test_loose_annotations_take_what_their_authors_meant(app, store):
    seen = []

    @app.job
    def loose(*pair: *tuple[int, str], cat: Cat = None, day: "date" = None, model: Open):  # noqa: RUF013, UP037
        seen.append((pair, cat, day, model.model_extra))

    loose.enqueue(1, "a", cat=None, day=None, model=Open(a=1))
    await drain(app, store)
    assert seen == [((1, "a"), None, None, {"a": 1})]


async def test_annotations_may_name_what_does_not_exist_yet_or_ever(app, store):
    seen = []

    @app.job
    def early[T: UUID](later: Later, id: T, unknown: Missing, **more: Unpack[Options]) -> Missing:  # noqa: F821
        seen.extend([later, id, unknown, more])

    def layer(job: Missing) -> Missing:  # noqa: F821
        yield

    def policy(request: Missing) -> Missing:  # noqa: F821
        return True

    def hook(job: Missing, error: Missing): ...  # noqa: F821

    app.worker_middleware.add(layer)
    app.tenant_policy(policy)
    app.on("error")(hook)

    @dataclass
    class Later:
        day: date

    early.using(tenant="acme").enqueue(Later(date.min), id := uuid4(), [1], since=date.max)
    await drain(app, store)
    assert seen == [Later(date.min), id, [1], {"since": date.max}]


def test_a_huge_argument_is_refused_before_it_takes_the_memory(fleet):
    script = """if True:
        import dataclasses, resource, fairkiq
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
        take = fairkiq.App().job(name="take")(lambda *args, **kwargs: None)
        Box = dataclasses.make_dataclass("Box", ["content"])
        many, laughs = ["x" * 1_000_000] * 3000, []
        for _ in range(40):
            laughs = [laughs, laughs]
        for bind in (
            lambda: take.bind(many),
            lambda: take.bind(*many),
            lambda: take.bind(**{f"k{n}": [text] for n, text in enumerate(many)}),
            lambda: take.bind(Box({"a": many})),
            lambda: take.bind([b"x" * 1_000_000] * 3000),
            lambda: take.bind([10**4000] * 1_000_000),
            lambda: take.bind(laughs),
            lambda: take.using(custom={"a": many}).bind(),
        ):
            try:
                bind()
            except fairkiq.ArgumentError as error:
                print(error)
    """
    process = fleet.python("-c", script)
    assert (process.wait(), process.log.count("the limit is 8,000,000")) == (0, 8), process.log


def test_the_payload_limit_covers_the_whole_job(make_app, store):
    take = taking(make_app(max_payload_size=1000), str)
    with pytest.raises(ArgumentError, match="payload of take takes 1,.* the limit is 1,000"):
        take.enqueue("x" * 500, again="x" * 500)
    take.enqueue("x" * 500)
    assert len(store.take_waiting()) == 1


def test_custom_is_checked_like_an_argument(app):
    with pytest.raises(ArgumentError, match="custom .* would arrive as"):
        taking(app, None).using(custom={"id": uuid4()}).enqueue(1)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "missing a required argument: 'value'"),
        ((1, 2), {}, "too many positional"),
        ((1,), {"agian": 1}, "unexpected keyword argument 'agian'"),
    ],
)
def test_a_call_of_the_wrong_shape_is_refused(app, args, kwargs, message):
    with pytest.raises(ArgumentError, match=rf"take\(value, \*, again\): .*{message}"):
        taking(app, None).bind(*args, **kwargs)


async def test_a_foreign_argument_of_the_wrong_type_fails_the_job(app, store):
    taking(app, UUID)
    store.push("take", "nonsense", queue="take")
    await drain(app, store)
    assert "Argument 'value' of take does not fit" in store.take("retry")[0]["error_message"]


async def test_a_lone_object_fills_a_job_that_takes_only_keywords(app, store):
    seen = []

    @app.job(queue="default")
    def keywords(*, day: date, size=1):
        seen.append((day, size))

    @app.job(queue="default")
    def positional(options):
        seen.append(options)

    store.push("keywords", {"day": "2027-01-04"})
    store.push("positional", {"day": "2027-01-04"})
    await drain(app, store, concurrency=1)
    assert seen == [(date(2027, 1, 4), 1), {"day": "2027-01-04"}]


async def test_no_move_changes_a_payload(app, store):
    awkward = [2**63 - 1, 2**80, [], {}, 1.0, "Zoë"]
    seen = []

    @app.job(backoff=0, retry=1)
    def fail(*args):
        seen.append(json.dumps(args))
        raise ValueError

    fail.using(delay=0.01).enqueue(*awkward)
    async with app.worker():
        await until(lambda: store.size("dead"))
    assert [*seen, json.dumps(store.take("dead")[0]["args"])] == [json.dumps(awkward)] * 3


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.uuids() | st.binary(),
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=8,
)


@given(values)
def test_any_value_is_refused_exactly_when_json_would_change_it(value):
    try:
        survives = repr(json.loads(json.dumps(value, allow_nan=False))) == repr(value)
    except TypeError, ValueError:
        survives = False
    try:
        assert repr(json.loads(bytes(Codec("It").dump(value)))) == repr(value)
    except ArgumentError:
        assert not survives
