import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.internals.secured.BasicOAuthBearerToken;

/** Admits any bearer token, and adds it to the file that the login's option "tokens" names. */
public final class RecordingValidator implements AuthenticateCallbackHandler {
  private Path file;

  @Override
  public void configure(Map<String, ?> all, String mechanism, List<AppConfigurationEntry> logins) {
    file = Path.of((String) logins.get(0).getOptions().get("tokens"));
  }

  @Override
  public void handle(Callback[] callbacks) throws IOException {
    for (Callback callback : callbacks) {
      if (callback instanceof OAuthBearerValidatorCallback validation) {
        String token = validation.tokenValue();
        Files.writeString(file, token + "\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
        long end = System.currentTimeMillis() + 900_000;
        validation.token(new BasicOAuthBearerToken(token, Set.of(), end, "iam", 0L));
      }
    }
  }

  @Override
  public void close() {}
}
