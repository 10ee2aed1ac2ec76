"""From sessions to a better model: collect, practise, train, compare and deploy."""
