"""Beam YAML and the DataFrame API. Only transforms that Python implements are used."""

import apache_beam as beam
from apache_beam.dataframe import convert, io
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.yaml.yaml_transform import YamlTransform

SALES = """
type: chain
transforms:
  - type: Create
    config:
      elements:
        - {item: tea, price: 3, count: 2}
        - {item: jam, price: 5, count: 1}
        - {item: tea, price: 4, count: 1}
        - {item: bun, price: 2, count: 0}
  - type: Filter
    config: {language: python, keep: count > 0}
  - type: MapToFields
    config:
      language: python
      fields: {item: item, cost: price * count}
  - type: Combine
    config:
      language: python
      group_by: item
      combine: {cost: sum}
"""


def test_yaml(sponge):
    with sponge.pipeline() as p:
        rows = p | YamlTransform(SALES) | beam.Map(lambda row: (row.item, row.cost))
        assert_that(rows, equal_to([("tea", 10), ("jam", 5)]))


def test_dataframes(sponge, tmp_path):
    sales = tmp_path / "sales.csv"
    sales.write_text("item,price,sold\ntea,3,2\njam,5,1\ntea,4,1\nbun,2,0\n")
    with sponge.pipeline(processes=True) as p:
        frame = p | io.read_csv(str(sales))
        frame["cost"] = frame.price * frame.sold
        totals = frame[frame.sold > 0][["item", "cost"]].groupby("item").sum()
        rows = convert.to_pcollection(totals, include_indexes=True)
        assert_that(rows | beam.Map(tuple), equal_to([("tea", 10), ("jam", 5)]))
