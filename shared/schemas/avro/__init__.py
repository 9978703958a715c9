"""Avro. fastavro parses a schema, and `reading` and `writing` then build a function for each of its types, once.

fastavro's own reader and writer look at the schema again for each value, and leave out checks that payments need. To
add those checks around them cost more than to do the whole job here. The tests compare both directions with fastavro.
"""
