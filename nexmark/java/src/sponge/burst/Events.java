package sponge.burst;

import org.apache.beam.sdk.nexmark.model.Auction;
import org.apache.beam.sdk.nexmark.model.Bid;
import org.apache.beam.sdk.nexmark.model.Event;
import org.apache.beam.sdk.nexmark.model.Person;
import org.joda.time.Instant;

/** NEXMark's events as a pure function of their number, with the keys and prices of events.py. */
final class Events {
  private static final int ROUND = 50;
  private static final int AUCTIONS = 3;
  private static final int SALE = 2;
  private static final int CLOSING_MILLIS = 1000;
  private static final int OPEN_AUCTIONS = 10;
  private static final int HOT_BIDDERS = 100;
  private static final int CATEGORIES = 5;
  private static final String PERSON_EXTRA = "p".repeat(130);
  private static final String AUCTION_EXTRA = "a".repeat(420);
  private static final String BID_EXTRA = "b".repeat(68);

  private Events() {}

  static Event create(long number, Instant time) {
    long bits = (number + 1) * 0x9E3779B97F4A7C15L;
    bits = (bits ^ bits >>> 32) * 0xD6E8FEB86659FD93L >>> 16;
    long person = number / ROUND;
    long place = number % ROUND;
    if (place > AUCTIONS) {
      long latest = person * AUCTIONS + AUCTIONS - 1;
      long back = (bits & 1) != 0 ? latest : bits >> 3;
      long auction = Math.max(latest - back % OPEN_AUCTIONS, 0);
      long bidder = (bits & 6) != 0 ? person - person % HOT_BIDDERS : (bits >> 8) % (person + 1);
      return new Event(new Bid(auction, bidder, 100 + (bits >> 20) % 1_000_000, time, BID_EXTRA));
    }
    if (place > 0) {
      long opening = 100 + (bits >> 20) % 100_000;
      return new Event(
          new Auction(
              person * AUCTIONS + place - 1,
              "item " + number,
              "as good as new",
              opening,
              opening + (bits >> 4) % 500_000,
              time,
              new Instant(time.getMillis() + CLOSING_MILLIS),
              (bits & 3) != 0 ? person - person % SALE : person,
              (bits >> 12) % CATEGORIES,
              AUCTION_EXTRA));
    }
    String email = "user" + person + "@example.com";
    return new Event(
        new Person(
            person, "Ada Okafor", email, Long.toString(bits), "Boise", "ID", time, PERSON_EXTRA));
  }
}
