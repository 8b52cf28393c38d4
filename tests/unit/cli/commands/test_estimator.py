import pytest


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--cluster-name="], 2, "must not be empty"),
        (["--grpc-auth-cert-file=tls.crt"], 2, "TLS needs both"),
        (["--grpc-client-ca-file=ca.crt"], 2, "TLS needs both"),
        (["--grpc-client-ca-file=a", "--insecure-skip-grpc-client-verify=true"], 1, "--kubeconfig"),
        (["--health-probe-bind-address=nowhere"], 2, 'an address such as ":10351"'),
        ([], 1, "Name the worker's with --kubeconfig"),
    ],
)
def test_it_does_not_start_with_flags_that_cannot_work(command, flags, status, words):
    result = command("estimator", "--cluster-name=oslo", *flags)

    assert result.exit_code == status
    assert words in result.output
