"""Puts placement's questions to the workers' estimators."""

import structlog

from dispatcher.estimator.client import Estimators
from dispatcher.estimator.errors import NoEstimate
from dispatcher.placement import Answer, Question
from dispatcher.telemetry.logs import traceback

log = structlog.get_logger()


async def inquire(estimators: Estimators, question: Question) -> Answer:
    cluster, namespace = question.cluster, question.namespace
    try:
        match question.pod_sets:
            case [only]:  # this needs no packing, and every version of Karmada's server has it
                return Answer(await estimators.replicas(cluster, namespace, only) / only.count)
            case several:
                return Answer(await estimators.sets(cluster, namespace, several))
    except NoEstimate as error:
        return Answer(None, str(error))
    except Exception:  # one odd pod template must not stop all placement
        log.error("Cannot ask an estimator", cluster=cluster, **traceback())
        return Answer(None, "the pod template cannot be put as a question")
