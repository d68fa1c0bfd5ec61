"""The HTTP headers that the server and the SDK agree on."""

# On each refusal of a whole request. By its body alone, a gateway's error could pass for the server's.
REFUSAL_HEADER = "Atfgraph-Refusal"
