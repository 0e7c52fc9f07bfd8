import numpy as np
import pytest
import tensorflow_federated as tff


@pytest.fixture
def aggregate():
    """Runs a factory on a vector for each client. Gives [rounds, entries], and their usage."""

    def aggregate(factory, values, weights=None, rounds=1, dtype=np.float32):
        values = np.asarray(values, dtype)
        types, inputs = [tff.TensorType(dtype, values.shape[1:])], [list(values)]
        if isinstance(factory, tff.aggregators.WeightedAggregationFactory):
            types.append(tff.TensorType(np.float32))
            inputs.append([1.0] * len(values) if weights is None else list(map(float, weights)))
        aggregate.process = process = factory.create(*types)
        state, outputs = process.initialize(), []
        for _ in range(rounds):
            outputs.append(process.next(state, *inputs))
            state = outputs[-1].state
        usage = [output.measurements["usage"] for output in outputs]
        columns = {name: np.array([each[name] for each in usage]) for name in usage[0]}
        return np.array([output.result for output in outputs]), columns

    return aggregate
