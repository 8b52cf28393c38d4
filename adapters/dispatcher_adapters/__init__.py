"""The built-in job adapters. They use the public API alone, as anyone's would."""

from dispatcher_adapters.appwrapper import AppWrapper
from dispatcher_adapters.batch import BatchJob
from dispatcher_adapters.jobset import JobSet, TrainJob
from dispatcher_adapters.kubeflow import JAXJob, MPIJob, PaddleJob, PyTorchJob, TFJob, XGBoostJob
from dispatcher_adapters.pod import Pod
from dispatcher_adapters.ray import RayCluster, RayJob, RayService
from dispatcher_adapters.serving import LeaderWorkerSet, StatefulSet

__all__ = [
    "AppWrapper",
    "BatchJob",
    "JAXJob",
    "JobSet",
    "LeaderWorkerSet",
    "MPIJob",
    "PaddleJob",
    "Pod",
    "PyTorchJob",
    "RayCluster",
    "RayJob",
    "RayService",
    "StatefulSet",
    "TFJob",
    "TrainJob",
    "XGBoostJob",
]
