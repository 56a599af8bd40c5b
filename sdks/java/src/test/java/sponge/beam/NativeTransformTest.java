package sponge.beam;

import static org.hamcrest.MatcherAssert.assertThat;
import static org.hamcrest.Matchers.containsString;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static sponge.beam.Pipelines.LOOPBACK;

import java.math.BigDecimal;
import java.time.Instant;
import java.time.LocalDate;
import java.util.List;
import java.util.Map;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.PipelineResult.State;
import org.apache.beam.sdk.schemas.Schema;
import org.apache.beam.sdk.schemas.Schema.FieldType;
import org.apache.beam.sdk.schemas.logicaltypes.SqlTypes;
import org.apache.beam.sdk.testing.PAssert;
import org.apache.beam.sdk.transforms.Create;
import org.apache.beam.sdk.transforms.MapElements;
import org.apache.beam.sdk.values.PCollection;
import org.apache.beam.sdk.values.PCollectionRowTuple;
import org.apache.beam.sdk.values.Row;
import org.apache.beam.sdk.values.TypeDescriptors;
import org.junit.Test;

/** Native transforms in a Java pipeline. */
public class NativeTransformTest {
  private static final Schema SALE =
      Schema.builder().addStringField("item").addInt32Field("unitsSold").build();

  private final Pipeline pipeline = Pipelines.create("SpongeRunner", LOOPBACK);

  private PCollection<Row> rows(Row first, Row... more) {
    return pipeline.apply(Create.of(first, more).withRowSchema(first.getSchema()));
  }

  private static Row sale(String item, int units) {
    return Row.withSchema(SALE).addValues(item, units).build();
  }

  @Test
  public void everyTypeOfFieldComesBack() {
    Schema schema =
        Schema.builder()
            .addByteField("tiny")
            .addInt16Field("small")
            .addInt64Field("large")
            .addFloatField("single")
            .addDoubleField("twice")
            .addBooleanField("flag")
            .addByteArrayField("bytes")
            .addDecimalField("money")
            .addDateTimeField("millis")
            .addLogicalTypeField("micros", SqlTypes.TIMESTAMP)
            .addLogicalTypeField("day", SqlTypes.DATE)
            .addNullableField("nothing", FieldType.STRING)
            .addArrayField("list", FieldType.INT32)
            .addIterableField("items", FieldType.STRING)
            .addMapField("sales", FieldType.STRING, FieldType.row(SALE))
            .build();
    Row row =
        Row.withSchema(schema)
            .addValues((byte) -1, (short) -2, -3L, 1.5f, 2.5, true, new byte[] {7})
            .addValues(new BigDecimal("-12.34"), new org.joda.time.Instant(-5))
            .addValues(Instant.ofEpochSecond(-9, 123000), LocalDate.of(1969, 7, 20), null)
            .addValues(List.of(-1, 2), List.of("é"), Map.of("tea", sale("tea", -4)))
            .build();
    PAssert.that(rows(row).apply(new Operators.Functor().filter("flag")).get("output"))
        .containsInAnyOrder(row);
    assertEquals(State.DONE, pipeline.run().waitUntilFinish());
  }

  @Test
  public void joinsAnAggregateWithItsInput() {
    PCollection<Row> sales = rows(sale("tea", 1), sale("tea", 3), sale("jam", 5));
    var totals = sales.apply(new Operators.Aggregate("sum(unitsSold) AS total").groupBy("item"));
    var shares =
        PCollectionRowTuple.of("left", sales, "right", totals.get("output"))
            .apply(new Operators.Join().keys("item").select("100 * unitsSold / total AS share"))
            .get("output")
            .apply(MapElements.into(TypeDescriptors.longs()).via((Row row) -> row.getInt64(0)));
    PAssert.that(shares).containsInAnyOrder(25L, 75L, 100L);
    assertEquals(State.DONE, pipeline.run().waitUntilFinish());
  }

  @Test
  public void putsRowsThatFailAside() {
    String query = "SELECT sum(6 / unitsSold) FROM PCOLLECTION";
    var outputs =
        rows(sale("tea", 2), sale("jam", 0)).apply(new Operators.Sql(query).errorOutput("bad"));
    var toSum = MapElements.into(TypeDescriptors.longs()).via((Row row) -> row.getInt64(0));
    var toItem =
        MapElements.into(TypeDescriptors.strings())
            .via((Row row) -> row.getRow("failed_row").getString("item"));
    PAssert.that(outputs.get("output").apply("Sum", toSum)).containsInAnyOrder(3L);
    PAssert.that(outputs.get("bad").apply("Item", toItem)).containsInAnyOrder("jam");
    assertEquals(State.DONE, pipeline.run().waitUntilFinish());
  }

  @Test
  public void namesAWrongColumnWhenItIsApplied() {
    PCollection<Row> sales = rows(sale("tea", 1));
    var query = new Operators.Sql("SELECT price FROM PCOLLECTION");
    assertThat(
        assertThrows(RuntimeException.class, () -> sales.apply(query)).getMessage(),
        containsString("No field named price"));
  }

  @Test
  public void isExpandedForDeterministicMode() {
    pipeline.getOptions().as(SpongePipelineOptions.class).setDeterministic(true);
    var source = new Connectors.ReadSocket("127.0.0.1:1");
    assertThat(
        assertThrows(RuntimeException.class, () -> pipeline.apply(source)).getMessage(),
        containsString("cannot replay"));
  }
}
