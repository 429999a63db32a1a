"""What a run was asked to do, as run.json holds it."""

import enum
from dataclasses import dataclass, field
from typing import Any

from harness.dataset import Dataset
from harness.schema import Gates, GraphMode, Protocol, WeightsKind
from harness.store.schema import canonical, optional

FORMAT_VERSION = 4


class PoolKind(enum.StrEnum):
    OFFICIAL = "official"
    REFERENCES = "references"
    FILE = "file"

    @property
    def anchor(self) -> str:
        """The method that stands at an Elo of 1000."""
        return "Random forest" if self is PoolKind.REFERENCES else "RF (default)"

    @property
    def protocol(self) -> Protocol:
        return Protocol.OUTER if self is PoolKind.REFERENCES else Protocol.BAGGED


@dataclass(kw_only=True)
class ModelFacts:
    """From its spec, so that a report needs no model at hand."""

    ways: dict[str, str] = field(default_factory=dict)
    has_graphs: bool = True
    on_leaderboard: str | None = optional()
    is_built_in: bool = True


@dataclass(kw_only=True)
class ModelRecord:
    """A setting is None for a model that does not read it."""

    name: str
    title: str
    size: str | None
    num_estimators: int | None
    estimator_batch_size: int | str | None = None
    engine: str
    custom_engine: bool = False
    """An engine that the model's spec does not name may ignore any of these settings."""
    precision: str | None
    attention: str | None = "auto"
    inference: str | None
    method: str | None = optional()
    classifier: str | None = optional()
    regressor: str | None = optional()
    params: dict[str, Any] | None = optional()
    settings: dict[str, Any] | None = optional()
    """The keys of its schema that have no field here."""
    facts: ModelFacts = field(default_factory=ModelFacts)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ModelRecord):
            return NotImplemented
        own, theirs = (canonical(vars(each) | {"facts": None}) for each in (self, other))
        return own == theirs

    @property
    def keys(self) -> dict[str, Any]:
        """The settings that it has, other than its name and its parameters."""
        names = "size", "num_estimators", "estimator_batch_size", "precision", "attention"
        found = {name: getattr(self, name) for name in (*names, "inference")}
        return {k: value for k, value in found.items() if value is not None} | (self.settings or {})

    @property
    def is_outside(self) -> bool:
        """Whether the harness does not ship its spec or its engine, which may ignore settings."""
        return self.custom_engine or not self.facts.is_built_in


@dataclass
class WeightsRecord:
    kind: WeightsKind
    seed: int | None = None
    sha256: dict[str, str] = field(default_factory=dict)
    """Of the files, by task."""


@dataclass
class SourceRecord:
    label: str
    commit: str | None
    code_sha256: str | None
    package: str | None = optional()
    rest_sha256: str | None = optional()
    """Of what its distribution holds beside the package, if anything."""
    unreachable: bool | None = optional()
    """Whether its remote did not answer, so that its ref is as it was last fetched."""


@dataclass
class EnvironmentRecord:
    """Of a variant that has requirements or an interpreter of its own."""

    packages: dict[str, str]
    """Those that it asked for, then Python and any other whose version is not the harness's."""
    usual: dict[str, str]
    """The harness's own versions of those."""
    direct_sha256: str | None = optional()
    """Of the requirements that came from a folder, a file or git, where a version says little."""


@dataclass(kw_only=True)
class VariantRecord:
    graph: GraphMode
    source: SourceRecord
    fused: bool | None = optional()
    graphcache_sha256: str | None = optional()
    acceleration_sha256: str | None = optional()
    outside_sha256: str | None = optional()
    """Of a model's spec, engine or estimator that the harness does not ship."""
    environment: EnvironmentRecord | None = optional()
    model: ModelRecord | None = optional()
    """Only where it differs from the baseline's, as with `weights`."""
    weights: WeightsRecord | None = optional()
    env: dict[str, str] | None = optional()
    threads: int | None = optional()
    files_sha256: dict[str, str] | None = optional()
    """Of each file or folder that a parameter or a variable names."""


@dataclass
class Experiment:
    """What was asked for. A resume may change its datasets, gates, replicates and pool."""

    suite: str
    data: str
    pool: PoolKind
    model: ModelRecord
    """The baseline's, as are the weights."""
    weights: WeightsRecord
    variants: dict[str, VariantRecord]
    """The baseline comes first."""
    datasets: list[Dataset]
    gates: Gates
    on_gpu: bool = True
    replicates: int | str = 1
    replicates_budget_s: float = 0.0
    protocol: Protocol = Protocol.OUTER
    skipped: list[str] = field(default_factory=list)
    """Tables of a kind that the model does not predict."""
    pool_file: str | None = optional()
    """The name of a file of results that takes the place of the suite's pool."""
    subset: list[str] | None = optional()
    suite_size: int | None = optional()
    """How many tables the suite has, where `datasets=` chose among them."""

    @property
    def scored_in(self) -> PoolKind:
        return PoolKind.FILE if self.pool_file else self.pool

    @property
    def has_requests(self) -> bool:
        return self.protocol is Protocol.REQUESTS

    @property
    def ranks_models(self) -> bool:
        """Whether its variants are of different models, and not changes to one."""
        return not self.has_requests and len({self.model_of(x).title for x in self.variants}) > 1

    def rebase(self, baseline: str) -> None:
        own = {name: (self.model_of(name), self.weights_of(name)) for name in self.variants}
        self.model, self.weights = own[baseline]
        self.variants = {baseline: self.variants[baseline]} | self.variants
        for name, (model, weights) in own.items():
            self.variants[name].model = None if model == self.model else model
            self.variants[name].weights = None if weights == self.weights else weights

    @property
    def baseline(self) -> str:
        return next(iter(self.variants))

    @property
    def candidates(self) -> list[str]:
        return list(self.variants)[1:]

    def model_of(self, variant: str) -> ModelRecord:
        return self.variants[variant].model or self.model

    def weights_of(self, variant: str) -> WeightsRecord:
        return self.variants[variant].weights or self.weights

    def is_seeded(self, candidate: str) -> bool:
        """Whether it or the baseline is untrained, so that their errors say nothing."""
        return WeightsKind.SEEDED in (self.weights.kind, self.weights_of(candidate).kind)

    def must_match(self, candidate: str) -> bool:
        """Whether its model settings are the baseline's, so that the identity gate binds it."""
        return (self.model_of(candidate), self.weights_of(candidate)) == (self.model, self.weights)
