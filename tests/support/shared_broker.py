"""One broker for all the test runners, because each further one costs a JVM's start and warm-up."""

import contextlib
import fcntl
import pickle

from deploy.kafka.broker import Broker
from deploy.kafka.node import run_tool


def new_broker():
    broker = Broker(settings={"auto.create.topics.enable": "false"})
    broker.own_session = True
    return broker


class SharedBroker:
    """Has the parts of a Broker that disturb no other test."""

    def __init__(self, broker):
        self.address, self.sasl_address, self.tls_address = broker.address, broker.sasl_address, broker.tls_address
        self.certificate, self.data, self._java = broker.certificate, broker.data, broker.java_command()

    def tool(self, main_class, *arguments):
        return run_tool(self._java, main_class, *arguments)

    def stop(self):
        raise AssertionError("Other tests are using this broker. Mark this one with @pytest.mark.own_broker.")

    frozen = stop


@contextlib.contextmanager
def shared_broker(folder):
    """The first runner to ask in `folder` starts it, and ends it once no other runner uses it."""
    described = folder / "broker.pickle"
    with (folder / "broker.users").open("w") as users, contextlib.ExitStack() as undo:
        fcntl.flock(users, fcntl.LOCK_SH)
        with (folder / "broker.start").open("w") as starting:
            fcntl.flock(starting, fcntl.LOCK_EX)
            if not described.exists():
                broker = undo.enter_context(new_broker())
                broker.take_larger_share()  # It serves every runner's processes, and each has a session of its own.
                described.write_bytes(pickle.dumps(SharedBroker(broker)))
                undo.callback(described.unlink)
                undo.callback(fcntl.flock, users, fcntl.LOCK_EX)
        yield pickle.loads(described.read_bytes())
