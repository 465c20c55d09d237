"""Whether a rig can take a selector's place in a job, and with which cards."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from arcfleet_controller.spec.sizes import round_sizes
from arcfleet_proto import artifacts, engines, features, flags, hardware, names, units
from arcfleet_proto.bounds import MAX_ROUND_BYTES
from arcfleet_proto.probes import kind_of
from arcfleet_proto.states import Backend
from arcfleet_proto.text import one_line
from arcfleet_proto.v1.plan_pb2 import JobPlan, Selector
from arcfleet_proto.v1.rig_pb2 import Card, Offer, RigInfo
from arcfleet_proto.v1.trial_pb2 import Config
from arcfleet_proto.vendors import VENDOR_OF_BACKEND, Vendor, all_reference, is_reference, vendor_of

# Firmware and drivers keep some memory, so a "24 GiB" card offers a little less.
_MARKETING_MARGIN = 0.95


@dataclass(frozen=True)
class Fit:
    # Why it cannot run there.
    misses: tuple[str, ...] = ()
    # Why the owner's policy will probably refuse every variant. Only the rig can say for sure.
    doubt: str = ""
    # It will fit once its owner resumes a card.
    is_paused: bool = False
    # It would fit, but the job judges a pull request and it runs none.
    refuses_pull_request: bool = False


class SeatCard(NamedTuple):
    """The name is kept too, since an owner may put another card in the same slot."""

    address: str
    name: str


class _Use(NamedTuple):
    """As much of a configuration as a rig's offer speaks of."""

    local: str
    git: str
    backend: str
    pull_requests: bool
    image: bool
    models: tuple[str, ...]


class Demand:
    """What one selector of a job asks of a rig."""

    def __init__(self, plan: JobPlan, index: int) -> None:
        configs = [variant.configs[index] for variant in plan.variants]
        # The one maker whose cards can run all of this, if the backend leaves no choice.
        makers = {VENDOR_OF_BACKEND.get(config.engine.backend, "") for config in configs}
        self._vendor = makers.pop() if len(makers) == 1 else ""
        self.selector = _narrowed(plan.selectors[index], self._vendor)
        self.description = describe(self.selector)
        self._name = self.selector.name.lower()
        self._features = features.needed(configs, plan.probes)
        self._runs_tasks = any(kind_of(probe).task_suite(probe) for probe in plan.probes)
        if round_sizes(plan, index).plain > MAX_ROUND_BYTES:
            self._features.add(features.SHARED_PROMPTS)
        # A SYCL or CUDA build must see a card even when it runs on the CPU.
        self.uses_cards = any(
            card_count(self.selector, 1, config) or config.engine.backend in VENDOR_OF_BACKEND
            for config in configs
        )
        self._needs_card = all(map(_needs_card, configs))
        distinct = {artifacts.keys(config): config for config in configs}.values()
        self._uses = tuple(dict.fromkeys(map(_use, distinct)))
        self._downloads = _downloads(distinct)
        # A rig that ran only the base would keep the seat from one that can run both.
        self._judges_pull_request = plan.HasField("pull_request")
        # Equal for two demands that the same rigs fit.
        selector = self.selector.SerializeToString(deterministic=True)
        self.key = (
            selector,
            frozenset(self._features),
            self._needs_card,
            self.uses_cards,
            self._uses,
            self._runs_tasks,
            self._judges_pull_request,
        )

    @property
    def open_ended(self) -> bool:
        """It takes further rigs for as long as the job runs."""
        return self.selector.each_kind or not self.selector.count

    def takes_name(self, name: str) -> bool:
        return self._name in ("", name.lower())

    def fit(self, name: str, rig: RigInfo) -> Fit:
        """A job waits for a paused card, and does not run on the processor in its place."""
        fit = self._fit_as_offered(name, rig)
        if not rig.paused_gpus:
            return fit
        whole = hardware.with_paused_cards(rig)
        if (resumed := self._fit_as_offered(name, whole)).misses:
            return resumed
        wanted = [card for card in cards(self.selector, whole) if card in rig.paused_gpus]
        if wanted and (fit.misses or (self.uses_cards and not cards(self.selector, rig))):
            return Fit(tuple(map(hardware.describe_pause, wanted)), is_paused=True)
        return fit

    def _fit_as_offered(self, name: str, rig: RigInfo) -> Fit:
        if not rig.features:
            return Fit(("it has not yet said what it is",))
        misses = [] if self.takes_name(name) else [f"it is not named {self.selector.name}"]
        misses += _misses(self.selector, rig)
        if self._needs_card and not misses and not self._has_cards_of(self._vendor, rig):
            misses.append(f"the engine needs {_a_card_of(self._vendor)}, and it offers none")
        if lacking := self._features.difference(rig.features):
            misses.append(f"its agent is too old for {', '.join(sorted(lacking))}")
        if misses:
            return Fit(tuple(misses))
        if self._judges_pull_request and not rig.offer.pull_requests:
            return Fit(("it refuses pull requests",), refuses_pull_request=True)
        doubt = ""
        for use in self._uses:
            if not (doubt := self._doubt(use, rig)):
                break
        return Fit(doubt=doubt)

    def downloads(self, rig: RigInfo) -> list[str]:
        cached = set(rig.offer.cached) if self._downloads else ()
        return [text for key, text in self._downloads.items() if key not in cached]

    def refusal(self, config: Config, rig: RigInfo) -> str:
        """Says why the rig will refuse this configuration, as far as its offer shows."""
        settings = _refused_settings(config, rig.offer)
        return self._doubt(_use(config), rig) or next(filter(None, settings), "")

    def _has_cards_of(self, vendor: str, rig: RigInfo) -> bool:
        return any(vendor in ("", vendor_of(card)) for card in cards(self.selector, rig))

    def _doubt(self, use: _Use, rig: RigInfo) -> str:
        vendor = VENDOR_OF_BACKEND.get(use.backend, "")
        if vendor and cards(self.selector, rig) and not self._has_cards_of(vendor, rig):
            return f"{use.backend} needs {_a_card_of(vendor)}"
        if use.backend == Backend.VULKAN and not cards(self.selector, rig):
            return "it offers no Arc card for Vulkan"
        if self._runs_tasks and not rig.offer.tasks:
            return "it offers no agent tasks"
        return _engine_doubt(use, rig.offer) or _model_doubt(use, rig.offer)


def _downloads(configs: Iterable[Config]) -> dict[str, str]:
    """Describes, by its key in a rig's cache, each thing that a rig must fetch or build."""
    wanted: dict[str, str] = {}
    for config in configs:
        if not config.engine.local:
            verb = "build" if config.engine.git else "download"
            wanted[artifacts.key(config.engine)] = f"{verb} {artifacts.label(config.engine)}"
        for model in (config.model, config.draft_model):
            if model.repo:
                size = units.show(sum(file.size for file in model.files), "B")
                wanted[artifacts.key(model)] = f"download {model.written} ({size})"
    return wanted


def cards(selector: Selector, rig: RigInfo) -> list[Card]:
    """Returns the cards that the selector takes on this rig, or none if it lacks some of them.

    They are of one maker. Arc cards are preferred, then the largest.
    """
    usable = [
        card
        for card in sorted(_visible_cards(selector, rig), key=_preference)
        if not card.problem and _memory(card, rig) >= selector.vram * _MARKETING_MARGIN
    ]
    found = (
        _one_for_each(names, [card for card in usable if vendor_of(card) == vendor])
        for vendor in dict.fromkeys(map(vendor_of, usable))
        for names in _card_sets(selector)
    )
    return min(filter(None, found), key=lambda chosen: _preference(chosen[0]), default=[])


def _preference(card: Card) -> tuple[bool, int, str]:
    return is_reference(card), -card.vram, card.address


def _card_sets(selector: Selector) -> list[list[str]]:
    """Gives each way to meet the selector, as a name for each card. An empty name is any card."""
    sets = [list(each.names) for each in selector.card_sets] or [[selector.gpu]]
    return [names if len(names) > 1 else names * max(1, selector.gpus) for names in sets]


def _one_for_each(names: list[str], offered: list[Card]) -> list[Card]:
    """The name that fewest cards answer to chooses first, since one PCI id may cover two names."""
    chosen: list[Card] = []
    for name in sorted(names, key=lambda name: sum(_is_named(card, name) for card in offered)):
        card = next((c for c in offered if c not in chosen and _is_named(c, name)), None)
        if card is None:
            return []
        chosen.append(card)
    return sorted(chosen, key=_preference)


def _asks_for_reference(selector: Selector) -> bool:
    """A selector asks by naming the card, its maker or the rig."""
    named = selector.gpu or selector.card_sets or selector.vendor or selector.name
    return bool(named) or selector.any_vendor


def _visible_cards(selector: Selector, rig: RigInfo) -> list[Card]:
    asks = _asks_for_reference(selector)
    of_maker = (card for card in rig.gpus if selector.vendor in ("", vendor_of(card)))
    return [card for card in of_maker if asks or not is_reference(card)]


def _narrowed(selector: Selector, vendor: str) -> Selector:
    """Where a selector allows both makers, a backend that runs only on reference cards decides."""
    if vendor in ("", Vendor.INTEL) or selector.vendor or not _asks_for_reference(selector):
        return selector
    narrowed = Selector(vendor=vendor)
    narrowed.MergeFrom(selector)
    return narrowed


def _a_card_of(vendor: str) -> str:
    return "an Arc card" if vendor in ("", Vendor.INTEL) else f"a card of `vendor: {vendor}`"


def _named(selector: Selector) -> str:
    return " or ".join(" + ".join(each.names) for each in selector.card_sets) or selector.gpu


def usable_cards(rig: RigInfo) -> frozenset[SeatCard]:
    return frozenset(SeatCard(card.address, card.name) for card in rig.gpus if not card.problem)


def choose_cards(selector: Selector, rig: RigInfo) -> tuple[SeatCard, ...]:
    return tuple(SeatCard(card.address, card.name) for card in cards(selector, rig))


def card_count(selector: Selector, seat_cards: int, config: Config) -> int:
    """Says on how many of its seat's cards a configuration runs. On none, it runs on the CPU."""
    wants_none = selector.HasField("gpus") and not selector.gpus
    return 0 if wants_none or flags.asks_for_cpu(config) else seat_cards


def describe_cards(cards: Iterable[SeatCard]) -> str:
    return " and ".join(
        f"{one_line(card.name, 40)} at {one_line(card.address, 40)}" for card in cards
    )


def describe(selector: Selector) -> str:
    several_alike = selector.gpus > 1 and all(len(each.names) == 1 for each in selector.card_sets)
    parts = [
        selector.name,
        selector.vendor,
        f"{selector.gpus} x {_named(selector) or 'GPU'}" if several_alike else _named(selector),
        f"{units.show(selector.vram, 'B')} of VRAM" if selector.vram else "",
        f"{units.show(selector.ram, 'B')} of RAM" if selector.ram else "",
        *(f"label {label}" for label in selector.labels),
    ]
    return ", ".join(filter(None, parts)) or "any hardware"


def _misses(selector: Selector, rig: RigInfo) -> list[str]:
    labels = {label.lower() for label in rig.labels}
    misses = [f"it lacks the label {one}" for one in selector.labels if one.lower() not in labels]
    if rig.ram < selector.ram * _MARKETING_MARGIN:
        has, wanted = units.show(rig.ram, "B"), units.show(selector.ram, "B")
        misses.append(f"it has {has} of RAM, not {wanted}")
    return misses + _card_misses(selector, rig)


def _card_misses(selector: Selector, rig: RigInfo) -> list[str]:
    if all_reference(rig.gpus) and not _asks_for_reference(selector):
        return [f"it is a reference rig, which joins only for `vendor: {vendor_of(rig.gpus[0])}`"]
    asked = _named(selector) or (selector.vendor and f"{selector.vendor} card")
    if not (asked or selector.gpus or selector.vram) or cards(selector, rig):
        return []
    sets = _card_sets(selector)
    visible = _visible_cards(selector, rig)
    named = [card for card in visible if any(_is_named(card, n) for names in sets for n in names)]
    complete = (
        _one_for_each(names, [card for card in named if vendor_of(card) == vendor])
        for vendor in Vendor
        for names in sets
    )
    too_few = not any(complete)
    if not named or (too_few and selector.card_sets):
        if offered := ", ".join(card.name for card in rig.gpus):
            whole = " or ".join(map(" + ".join, sets)) if selector.card_sets else asked
            return [f"it has no {whole} (it has {offered})"]
        return ["it offers no GPU", f"it has no {asked}"][: 2 if asked else 1]
    if broken := next((card for card in named if card.problem), None):
        return [f"its {broken.name} cannot be used: {broken.problem}"]
    if too_few:
        most = max(Counter(map(vendor_of, named)).values())
        return [f"it has {most} x {selector.gpu or 'GPU'}, not {selector.gpus}"]
    has = units.show(min(_memory(card, rig) for card in named), "B")
    return [f"its {named[0].name} has {has} of memory, not {units.show(selector.vram, 'B')}"]


def _is_named(card: Card, wanted: str) -> bool:
    return wanted.lower().replace("0x", "") in _names(card.name, card.product, card.pci_id)


@lru_cache(maxsize=256)
def _names(short: str, product: str, pci_id: str) -> frozenset[str]:
    known = {short, product, product.removeprefix("Arc "), f"Arc {short}"}
    # One device id can stand for two products, such as "130V/140V".
    for name in short.split("/"):
        known |= {name, f"Arc {name}", f"Pro {name}" if " Pro " in product else name}
    known |= {pci_id, pci_id.partition(":")[2], ""}
    return frozenset(name.lower() for name in known)


def _memory(card: Card, rig: RigInfo) -> int:
    return rig.ram if card.unified else card.vram


def _needs_card(config: Config) -> bool:
    engine = config.engine
    by_image = engine.image and any(it.image_needs_card for it in engines.descriptions(engine.type))
    on_gpu = engine.backend in VENDOR_OF_BACKEND or bool(by_image)
    return on_gpu and not flags.asks_for_cpu(config)


def _use(config: Config) -> _Use:
    engine = config.engine
    models = tuple(filter(None, [config.model.repo, config.draft_model.repo]))
    pulls, image = bool(engine.pull_requests), bool(engine.image)
    return _Use(engine.local, engine.git, engine.backend, pulls, image, models)


def _engine_doubt(engine: _Use, offer: Offer) -> str:
    if engine.local and engine.local not in offer.engines:
        return f"its owner has named no engine {engine.local}"
    if engine.git and not names.is_listed_repository(engine.git, offer.repos):
        return f"its policy does not allow the repository {engine.git}"
    if engine.git and (engine.backend or Backend.CPU) not in offer.backends:
        return f"it lacks the tools to build for {engine.backend}"
    if engine.pull_requests and not offer.pull_requests:
        return "its policy does not allow pull requests"
    if engine.image and not offer.containers:
        return "it has neither Docker nor Podman"
    if engine.image and not offer.images:
        return "its policy allows no images"
    return ""


def _refused_settings(config: Config, offer: Offer) -> Iterator[str]:
    engine = config.engine
    if engine.image:
        tagged = engine.image.partition("@")[0]
        name = re.sub(r":[^/:]*$", "", tagged)
        forms = name, tagged, f"{name}@{engine.image_digest}"
        if not any(names.is_listed(form, offer.images) for form in forms):
            yield f"its policy does not allow the image {name}"
    engine_type = offer.engines.get(engine.local) or engine.type
    yield from (flags.flag_problem(flag, engine_type, offer.args) for flag in config.args)
    yield from (flags.env_problem(*pair, offer.env) for pair in sorted(config.env.items()))
    yield from (flags.cmake_problem(*pair, offer.cmake) for pair in sorted(engine.cmake.items()))


def _model_doubt(use: _Use, offer: Offer) -> str:
    refused = (repo for repo in use.models if not names.is_listed(repo, offer.models))
    return next((f"its policy does not allow the model {repo}" for repo in refused), "")
