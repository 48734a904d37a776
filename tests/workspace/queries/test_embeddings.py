import numpy as np

from churnviz.workspace.queries import embeddings


def test_similar_clients_are_the_nearest_with_a_known_outcome(demo_run):
    index, node = (
        embeddings.build_similarity_index(demo_run),
        int(demo_run.scores()["node"].iloc[0]),
    )
    cutoff, vector = embeddings.query_latest_embedding(demo_run, node)
    neighbours = index.find_nearest(vector, excluded_node=node, count=20)
    others = demo_run.sql(
        "FROM embeddings JOIN history USING (cutoff, node) WHERE cutoff = $then AND node != $node",
        then=index.cutoff,
        node=node,
    )
    distance = [np.linalg.norm((other - vector) / index.scale) for other in others["vector"]]
    expected = others.iloc[np.argsort(distance)[:20]]
    assert cutoff == demo_run.manifest.as_of >= demo_run.manifest.rule.get_label_time(index.cutoff)
    assert (
        neighbours[["node", "label"]].to_numpy().tolist()
        == expected[["node", "label"]].to_numpy().tolist()
    )
    assert neighbours["label"].mean() > 3 * index.clients["label"].mean()


def test_the_projection_includes_the_riskiest_and_correlates_with_risk(demo_run):
    clients = embeddings.project_clients(demo_run)
    assert len(clients) == clients["client_id"].nunique() == embeddings.PROJECTED_CLIENT_COUNT
    assert set(demo_run.scores()["client_id"].head(100)) <= set(clients["client_id"])
    assert clients["x"].corr(clients["risk"], method="spearman") > 0.3
