"""A real control plane on loopback, with stand-ins for the kubelet and for olm-operator."""
