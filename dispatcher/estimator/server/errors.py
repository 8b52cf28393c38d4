"""Why a request gets no answer. Each is named after its gRPC status."""


class Refusal(Exception):
    pass


class InvalidArgument(Refusal):
    pass


class Unimplemented(Refusal):
    pass


class Unavailable(Refusal):
    pass
