"""Avro, Protobuf and JSON Schema, through a schema registry.

`codecs` has the public classes. Each joins a format, which turns values into bytes and back under a given schema, to
the process's registry, which finds that schema. `remote` is the real registry, and `memory` the one for tests.

Confluent's client does the talking, fastavro and protoc parse schemas. Confluent's serializers are not used.
They ask the registry from inside each call, where nothing can bound the wait or keep it off an event loop, and their
errors quote the value.
"""
