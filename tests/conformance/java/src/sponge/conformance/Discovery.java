package sponge.conformance;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.IOException;
import java.lang.reflect.Modifier;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.jar.JarEntry;
import java.util.jar.JarFile;
import org.apache.beam.sdk.testing.LargeKeys;
import org.apache.beam.sdk.testing.UsesExternalService;
import org.apache.beam.sdk.testing.UsesSdkHarnessEnvironment;
import org.apache.beam.sdk.testing.ValidatesRunner;
import org.junit.experimental.categories.Categories.CategoryFilter;
import org.junit.runner.Description;
import org.junit.runner.Request;
import org.junit.runner.manipulation.Filter;

/** Finds tests, in one list for each class. */
final class Discovery {
  private Discovery() {}

  static List<List<Description>> classes(List<String> names) throws ClassNotFoundException {
    List<List<Description>> classes = new ArrayList<>();
    for (String name : names) {
      classes.add(testsOf(load(name), Filter.ALL));
    }
    return classes;
  }

  /** Takes the first of every {@code every} tests in each class. A sample has no huge keys. */
  static List<List<Description>> validatesRunner(Path jar, int every)
      throws IOException, ClassNotFoundException {
    // These test Beam's expansion services and its container image, not the runner.
    Set<Class<?>> unwanted =
        new HashSet<>(List.of(UsesExternalService.class, UsesSdkHarnessEnvironment.class));
    if (every > 1) {
      unwanted.add(LargeKeys.Above10MB.class);
    }
    Filter filter =
        CategoryFilter.categoryFilter(true, Set.of(ValidatesRunner.class), true, unwanted);

    List<List<Description>> classes = new ArrayList<>();
    for (String name : classesThatMention(jar, ValidatesRunner.class)) {
      Class<?> type = load(name);
      if (!Modifier.isAbstract(type.getModifiers())) {
        List<Description> all = testsOf(type, filter);
        List<Description> sample = new ArrayList<>();
        for (int i = 0; i < all.size(); i += every) {
          sample.add(all.get(i));
        }
        classes.add(sample);
      }
    }
    // The longest first, so that parallel runs end together.
    classes.sort(Comparator.comparingInt(tests -> -tests.size()));
    return classes;
  }

  /** Looks at the bytes, since many of the jar's other classes need libraries that we lack. */
  private static List<String> classesThatMention(Path path, Class<?> category) throws IOException {
    String descriptor = "L" + category.getName().replace('.', '/') + ";";
    List<String> names = new ArrayList<>();
    try (JarFile jar = new JarFile(path.toFile())) {
      for (JarEntry entry : Collections.list(jar.entries())) {
        if (entry.getName().endsWith(".class")
            && new String(jar.getInputStream(entry).readAllBytes(), ISO_8859_1)
                .contains(descriptor)) {
          names.add(entry.getName().replaceFirst("\\.class$", "").replace('/', '.'));
        }
      }
    }
    Collections.sort(names);
    return names;
  }

  private static Class<?> load(String name) throws ClassNotFoundException {
    return Class.forName(name, false, Discovery.class.getClassLoader());
  }

  private static List<Description> testsOf(Class<?> type, Filter filter) {
    List<Description> tests = new ArrayList<>();
    collect(Request.aClass(type).getRunner().getDescription(), tests);
    // A class that JUnit cannot run stays, to fail in plain sight. Nested classes are found apart.
    tests.removeIf(
        test ->
            test.getTestClass() != type
                || !(filter.shouldRun(test) || test.getMethodName().equals("initializationError")));
    tests.sort(Comparator.comparing(Description::getMethodName));
    return tests;
  }

  private static void collect(Description description, List<Description> tests) {
    if (description.getMethodName() != null) {
      tests.add(description);
    }
    description.getChildren().forEach(child -> collect(child, tests));
  }
}
