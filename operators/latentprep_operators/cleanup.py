"""The operator of the clean-up DAG."""

from dataclasses import asdict
from typing import Any

from airflow.sdk import Context

from latentprep.store.versions import Versions
from latentprep.upkeep.cleanup import cleanup
from latentprep.upkeep.policy import Policy
from latentprep_operators.base import DatasetOperator
from latentprep_operators.params import cleanup_params, refuse_unknown_params


class CleanupOperator(DatasetOperator):
    def work(self, context: Context) -> dict[str, Any]:
        refuse_unknown_params(context, cleanup_params())
        params, store = context["params"], self.opener(self.dataset.output)
        Versions(store).newest_of(self.dataset.name)
        policy = Policy(params["keep"], params["keep_days"], params["orphan_days"])
        done = asdict(cleanup(store, policy, params["delete"]))
        self.log.info("%s: %s", "Cleaned up" if params["delete"] else "Dry run, nothing was deleted", done)
        return done
