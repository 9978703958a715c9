"""The client's limit: `consume()` and the handler, with no commit and no order to keep."""

import sys

from confluent_kafka import Consumer

from kafkasup.shared.client_settings import batch_records, consumer_config
from kafkasup.shared.settings import Settings
from tests.load.counting_app import RECORDS, no_op


def main(broker, group, topic):
    settings = Settings(brokers=(broker,), group=group)
    # kafkasup's own tuning, so that the ratio measures kafkasup and not its settings.
    consumer = Consumer(consumer_config(settings) | {"auto.offset.reset": "earliest", "enable.partition.eof": False})
    consumer.subscribe([topic])
    batch, left = batch_records(settings), RECORDS
    while left:
        messages = consumer.consume(min(batch, left), 0.1)
        for message in messages:
            if message.error() is not None:
                sys.exit(str(message.error()))
            no_op(message)
        left -= len(messages)
    consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
