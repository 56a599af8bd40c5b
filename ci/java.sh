# Resolves and compiles Java into $cache. Source it after ci/suite.sh.

sdk=$root/sdks/java
bin=${JAVA_HOME:+$JAVA_HOME/bin/}

# Arguments: a name for the class path, a POM, then more for Maven.
resolve() {
    local list=$cache/$1.classpath
    if is_fresh "$list" "$2" && tr : '\n' <"$list" | xargs -d '\n' ls >/dev/null 2>&1; then
        return
    fi
    mvn --batch-mode --quiet --file "$2" "${@:3}" "-Dmdep.outputFile=$list" \
        org.apache.maven.plugins:maven-dependency-plugin:3.6.1:build-classpath
    touch "$list"
}

libraries() {
    cat "$cache/$1.classpath"
}

# Arguments: a name for the jar, its class path, then directories of sources and of resources.
compile() {
    local jar=$cache/$1.jar classes=$cache/$1.classes sources
    is_fresh "$jar" "${@:3}" "$cache"/*.classpath && return
    rm -rf "$classes"
    mapfile -t sources < <(find "$3" -name '*.java')
    # The manifests of Beam's jars name files that do not exist, hence -path.
    "${bin}javac" -J-XX:TieredStopAtLevel=1 --release 11 -encoding UTF-8 -proc:none \
        -Xlint:all,-path -Werror -cp "$2" -d "$classes" "${sources[@]}"
    [[ -z ${4:-} ]] || cp -R "$4/." "$classes"
    "${bin}jar" --create --file "$jar" -C "$classes" .
    rm -r "$classes"
}
