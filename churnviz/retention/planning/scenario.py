"""A plan's assumptions: the actions, the lifetime value settings and the budget."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from churnviz.errors import InputError
from churnviz.intervals import Z
from churnviz.workspace.queries.value import DEFAULT_RATES, ValueBasis

AssumptionSource = Literal["quoted", "assumed", "estimated", "measured"]
Audience = Literal["anyone", "hubs", "hub_referrals", "communities", "shock_sensitive"]

Proportion = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0, le=1e12)]
Name = Annotated[str, Field(min_length=1, max_length=80)]

CONTROL_ACTION = "control"
"""The action key of a holdout in files."""
TIERS = {1: "High risk", 2: "Network", 3: "Policy", 0: "Baseline"}


def to_action_key(name: str) -> str:
    """Return `name` in snake case, so that an imported action matches a scenario's by name."""
    return re.sub(r"\W+", "_", name.casefold()).strip("_")


class _FrozenModel(BaseModel):
    """Frozen and hashable, so that an instance can be a cache key."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True
    )

    def copy_with(self, **changes: Any) -> Self:
        """Return a validated copy with `changes` applied."""
        try:
            return type(self)(**{**dict(self), **changes})
        except ValidationError as error:
            detail = error.errors()[0]
            field = " ".join(map(str, detail["loc"])).replace("_", " ") or "scenario"
            reason = detail["msg"].removeprefix("Value error, ")
            raise InputError(f"The {field} cannot be used. {reason}.") from None


class Action(_FrozenModel):
    key: Name
    """Identifies the action in files, campaigns and URLs."""
    name: Name
    tier: Literal[0, 1, 2, 3] = 1
    enabled: bool = True
    audience: Audience = "anyone"
    acts_on: Literal["all", "spread", "shock"] = "all"
    """The component of a client's risk that `cut` applies to."""

    cut: Annotated[float, Field(ge=-10, le=1)]
    """Relative risk reduction among all who are offered the action. Negative if harmful."""
    cut_range: tuple[float, float] | None = None
    """The 95% interval of a `cut` that is learned from campaigns; None if it is untested."""
    is_prior_dominant: bool = False
    """Whether a learned `cut` still depends more on its prior than on the campaigns."""
    cost: Amount
    """Per offer, accepted or not."""
    payout: Amount = 0
    payout_chance: Proportion = 1
    """For a community bonus, conditional on `min_staying` being met."""
    days: Annotated[int, Field(ge=1, le=3650)] = 30
    """The action's duration. The payout is due at its end."""
    capacity: Annotated[int, Field(ge=0)] | None = None

    min_risk: Proportion = 0
    """Of the client; for hubs' referrals, of the hub; for a community, its mean."""
    min_assets: Amount = 0
    min_impact: Proportion = 0
    min_contacts: Annotated[int, Field(ge=1)] | None = None
    """The contact count that defines a hub. None uses the run's segments."""
    min_referred: Annotated[int, Field(ge=0)] = 0
    min_members: Annotated[int, Field(ge=0)] = 0
    min_inside: Proportion = 0
    """The minimum fraction of a community's edges that are internal."""
    min_staying: Proportion = 0
    """The fraction of a community that must be retained for its bonus to be paid."""

    quoted: tuple[tuple[str, float], ...] = ()
    """The paper's (field, value) pairs. A field is "quoted" while it has that value."""

    @model_validator(mode="before")
    @classmethod
    def _migrate_cut_error(cls, fields: Any) -> Any:
        """Format 1 stored a standard error, `cut_error`, in place of `cut_range`."""
        if isinstance(fields, dict) and "cut_error" in fields:
            fields = dict(fields)
            if (error := fields.pop("cut_error")) is not None:
                cut = fields.get("cut", 0)
                fields["cut_range"] = cut - Z * error, min(cut + Z * error, 1)
        return fields

    @property
    def expected_cost(self) -> float:
        return round(self.cost + self.payout * self.payout_chance, 4)

    @property
    def targets_network(self) -> bool:
        return self.audience in ("hubs", "hub_referrals", "communities")

    @property
    def needs_shock(self) -> bool:
        return self.audience == "shock_sensitive" or self.acts_on == "shock"

    def get_source(self, field: str) -> AssumptionSource:
        if field == "cut" and self.cut_range is not None:
            return "estimated" if self.is_prior_dominant else "measured"
        return "quoted" if (field, getattr(self, field)) in self.quoted else "assumed"

    def drop_eligibility_rules(self) -> Self:
        """Return an enabled copy that any client may get. It still cuts only `acts_on`."""
        thresholds = {"min_risk": 0, "min_assets": 0, "min_impact": 0}
        return self.copy_with(enabled=True, audience="anyone", **thresholds)


class LifetimeValueSettings(_FrozenModel):
    """The assumptions that determine a saved client's lifetime value."""

    months: Annotated[int, Field(ge=1, le=240)] = 36
    discount: Proportion = 0.10
    """Annual discount rate."""
    basis: ValueBasis | None = None
    """The source of the yearly margin. None selects the first that the data has."""
    assets_margin: Proportion = DEFAULT_RATES["assets"]
    spend_margin: Proportion = DEFAULT_RATES["spend"]
    flat_margin: Amount = DEFAULT_RATES["flat"]

    @property
    def rates(self) -> dict[ValueBasis, float]:
        rates = {"assets": self.assets_margin, "spend": self.spend_margin, "flat": self.flat_margin}
        return {basis: rates.get(basis, default) for basis, default in DEFAULT_RATES.items()}


class Scenario(_FrozenModel):
    actions: tuple[Action, ...]
    name: Name = "Unnamed"
    budget: Amount | None = None
    """None is unlimited."""
    goal: Literal["value", "saves"] = "value"
    """Maximise net value, or saved clients regardless of profit."""
    offer_to_all: bool = False
    """With the goal "saves", also contact clients of whom no save is expected, as a test does."""
    tiers_off: tuple[int, ...] = ()
    worth: LifetimeValueSettings = LifetimeValueSettings()
    currency: Annotated[str, Field(max_length=5)] = ""
    """A label, which `with_currency` sets from the data set. Nothing is converted."""
    shock: bool = False
    """Suppose a shock in the coming period."""
    shock_rise: Annotated[float, Field(ge=0, le=10)] = 0.25
    """The relative risk increase from a supposed shock, if the run has no estimate."""
    include_gone: bool = False
    use_measured: bool = True
    """Replace each `Action.cut` with its posterior mean, if it has a finished campaign."""

    @model_validator(mode="after")
    def _validate_actions(self) -> Self:
        for label in ("key", "name"):
            labels = [getattr(action, label).casefold() for action in self.actions]
            if len(set(labels)) < len(labels):
                raise ValueError(f"Two actions have the same {label}")
        if sum(action.audience == "communities" for action in self.actions) > 1:
            raise ValueError("Only one action can go to whole communities")
        return self

    @property
    def active_actions(self) -> tuple[Action, ...]:
        return tuple(a for a in self.actions if a.enabled and a.tier not in self.tiers_off)

    def with_currency(self, currency: str) -> Self:
        """Return a copy in the data set's `currency`. If that is unknown, keep a chosen label."""
        # Format 1 stored "€" by default, so that label is no evidence of the currency.
        return self.copy_with(currency=currency or ("" if self.currency == "€" else self.currency))

    def get_action(self, key: str) -> Action:
        for action in self.actions:
            if action.key == key:
                return action
        keys = ", ".join(action.key for action in self.actions)
        raise InputError(f"There is no action '{key}'. The actions are {keys}.")

    def with_action(self, key: str, **changes: Any) -> Self:
        changed = self.get_action(key).copy_with(**changes)
        return self.copy_with(actions=[changed if a.key == key else a for a in self.actions])
