"""Choose, reward, freeze and report: the policy and the analysis on top of the store."""

from bandit.engine.engine import Engine, Options
from bandit.engine.management.state import State
from bandit.store.activity import Activity

__all__ = ["Activity", "Engine", "Options", "State"]
