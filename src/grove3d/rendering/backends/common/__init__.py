"""Code shared by the CPU and GPU back ends: records, meshlet culling, texture packing and the software sampler."""
