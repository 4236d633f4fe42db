#!/usr/bin/env python3
"""The Python worker that Flink starts for each slot.

Beam's LOOPBACK workers would share one process and listen on every interface. This one opens no port.
"""

import argparse
import os

import grpc
from apache_beam.portability.api import beam_provision_api_pb2, beam_provision_api_pb2_grpc
from apache_beam.runners.worker import sdk_worker_main
from google.protobuf import json_format


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--id", required=True)
    parser.add_argument("--provision_endpoint", required=True)
    args, _ = parser.parse_known_args()
    with grpc.insecure_channel(args.provision_endpoint) as channel:
        service = beam_provision_api_pb2_grpc.ProvisionServiceStub(channel)
        request = beam_provision_api_pb2.GetProvisionInfoRequest()
        job = service.GetProvisionInfo(request, metadata=[("worker_id", args.id)]).info
    os.environ.update(
        WORKER_ID=args.id,
        PIPELINE_OPTIONS=json_format.MessageToJson(job.pipeline_options),
        CONTROL_API_SERVICE_DESCRIPTOR=str(job.control_endpoint),
        LOGGING_API_SERVICE_DESCRIPTOR=str(job.logging_endpoint),
        RUNNER_CAPABILITIES=" ".join(job.runner_capabilities),
    )
    sdk_worker_main.main([])


if __name__ == "__main__":
    main()
