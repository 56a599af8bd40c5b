//! Replaces neighbouring native transforms of a batch by one, which plans their work as a whole.
//!
//! This happens once, when the job is submitted. Its record and its workers see only the result.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use prost::Message;
use sponge_proto::pipeline as pb;
use sponge_proto::urns::{native, transform};

use crate::catalog::Catalog;
use crate::expand::{build, inputs_of};
use crate::graph::Graph;
use crate::recipe::{Member, RECIPE_VERSION, Recipe};

/// Says which transforms merge.
pub trait Merger {
    /// That of the transform in the catalog that takes their place.
    const IDENTIFIER: &str;
    /// The annotation in which that transform describes its plan.
    const PLAN: &str = "sponge:plan";

    /// The id of the collection behind each scan that `member` makes of an input. `None` if it cannot merge.
    fn scans(member: &Member) -> Option<Vec<String>>;
}

/// A native transform of the pipeline.
struct Applied {
    id: String,
    member: Member,
    /// `None` for a table.
    scans: Option<Vec<String>>,
}

/// Whether `pipeline` has a transform that [`merge`] has made.
pub fn is_merged(pipeline: &pb::Pipeline) -> bool {
    let transforms = pipeline.components.iter().flat_map(|components| components.transforms.values());
    transforms.filter_map(recipe_of).any(|recipe| !recipe.members.is_empty())
}

/// Merges what it can, and returns lines that say what has become of each query. This reads the footers of files.
pub fn merge<M: Merger>(catalog: &Catalog, pipeline: &mut pb::Pipeline) -> Vec<String> {
    let Some(components) = pipeline.components.as_mut().filter(|components| is_batch(components)) else {
        return Vec::new();
    };
    let by_output = candidates::<M>(catalog, components);
    let readers = readers_of(components);
    // A query that is read twice is computed once, so that its readers see the same rows.
    let is_inner = |output: &String| match readers.get(output).map(Vec::as_slice) {
        Some([reader]) => by_output.values().any(|it| {
            let scans = it.scans.iter().flatten().filter(|&scanned| scanned == output);
            scans.count() == 1 && components.transforms[&it.id].subtransforms.contains(reader)
        }),
        _ => false,
    };
    let queries = by_output.iter().filter(|(_, applied)| applied.scans.is_some()).map(|(output, _)| output);
    let (inner, mut roots): (BTreeSet<_>, BTreeSet<_>) = queries.partition(|output| is_inner(output));

    let (mut lines, mut bypassed) = (Vec::new(), BTreeSet::new());
    while let Some(root) = roots.pop_first() {
        let (mut members, mut next) = (vec![&by_output[root]], 0);
        while let Some(&Applied { scans, .. }) = members.get(next) {
            for (output, applied) in scans.iter().flatten().filter_map(|scanned| by_output.get_key_value(scanned)) {
                if (applied.scans.is_none() || inner.contains(output)) && members.iter().all(|it| it.id != applied.id) {
                    members.push(applied);
                }
            }
            next += 1;
        }
        let Applied { id, member, scans } = members[0];
        let offered =
            Vec::from_iter(members.iter().flat_map(|it| components.transforms[&it.id].inputs.values().cloned()));
        match replace::<M>(catalog, components, &members) {
            Ok(plan) => {
                lines.push(format!("{:?} runs as one plan:", member.name));
                lines.extend(plan.lines().map(|line| format!("  {line}")));
                members.iter().filter(|it| it.scans.is_some() && it.id != *id).for_each(|it| empty(components, &it.id));
                bypassed.extend(offered);
            }
            Err(cause) => {
                lines.push(format!("{:?} runs by itself: {cause:#}", member.name));
                roots.extend(scans.iter().flatten().filter_map(|scanned| inner.get(scanned).copied()));
            }
        }
    }

    let readers = readers_of(components);
    let unread = bypassed.iter().filter(|output| !readers.contains_key(*output));
    for table in unread.filter_map(|output| by_output.get(output)).filter(|applied| applied.scans.is_none()) {
        empty(components, &table.id);
    }
    lines
}

/// The state of a stream is named by its transforms, so it keeps them as they are.
fn is_batch(components: &pb::Components) -> bool {
    let mut specs = components.transforms.values().filter_map(|transform| transform.spec.as_ref());
    components.pcollections.values().all(|it| it.is_bounded() != pb::is_bounded::Enum::Unbounded)
        && specs.all(|spec| spec.urn != transform::TESTSTREAM)
}

fn recipe_of(step: &pb::PTransform) -> Option<Recipe> {
    let spec = step.spec.as_ref().filter(|spec| spec.urn == transform::PARDO)?;
    let function = pb::ParDoPayload::decode(spec.payload.clone()).ok()?.do_fn.filter(|it| it.urn == native::STEP)?;
    Recipe::decode(function.payload).ok()
}

/// The tables and the queries, by their outputs.
fn candidates<M: Merger>(catalog: &Catalog, components: &pb::Components) -> BTreeMap<String, Applied> {
    let mut found = BTreeMap::new();
    for (id, whole) in &components.transforms {
        let Some(member) = member_of(whole, components) else { continue };
        let scans = M::scans(&member);
        if scans.is_some() || catalog.table(&member).is_ok_and(|table| table.is_some()) {
            found.insert(member.output.clone(), Applied { id: id.clone(), member, scans });
        }
    }
    found
}

fn member_of(whole: &pb::PTransform, components: &pb::Components) -> Option<Member> {
    let [output] = Vec::from_iter(whole.outputs.values())[..] else { return None };
    let mut steps = whole.subtransforms.iter().filter_map(|id| components.transforms.get(id));
    let (step, recipe) = steps.find_map(|step| Some((step, recipe_of(step)?)))?;
    let has_hints = !components.environments.get(&step.environment_id)?.resource_hints.is_empty();
    if has_hints || recipe.is_deterministic || recipe.version != RECIPE_VERSION || !recipe.members.is_empty() {
        return None;
    }
    let mut recipe = Recipe { step: String::new(), ..recipe };
    // An SDK may have renamed them since the expansion.
    for (tag, input) in &mut recipe.inputs.pcollections {
        input.unique_name.clone_from(whole.inputs.get(tag)?);
    }
    Some(Member { name: whole.unique_name.clone(), output: output.clone(), recipe })
}

/// For each collection, the ids of the primitives that read it.
fn readers_of(components: &pb::Components) -> BTreeMap<String, Vec<String>> {
    let mut readers = BTreeMap::<_, Vec<_>>::new();
    for (id, primitive) in components.transforms.iter().filter(|(_, it)| it.subtransforms.is_empty()) {
        for input in primitive.inputs.values() {
            readers.entry(input.clone()).or_default().push(id.clone());
        }
    }
    readers
}

/// Leaves a transform that does nothing, since the composite around it still lists it.
fn empty(components: &mut pb::Components, id: &str) {
    let Some(whole) = components.transforms.get_mut(id) else { return };
    let nothing = pb::PTransform { unique_name: whole.unique_name.clone(), ..Default::default() };
    for step in std::mem::replace(whole, nothing).subtransforms {
        components.transforms.remove(&step);
    }
}

/// Gives the first of `members` steps that do the work of all. Returns their description.
fn replace<M: Merger>(catalog: &Catalog, components: &mut pb::Components, members: &[&Applied]) -> Result<String> {
    let Applied { id, member: root, .. } = members[0];
    let scanned = members.iter().flat_map(|applied| applied.scans.iter().flatten());
    let from_outside = scanned.filter(|&input| members.iter().all(|it| it.member.output != *input));
    let inputs = BTreeMap::from_iter(from_outside.map(|input| (input.clone(), input.clone())));
    let recipe = Recipe {
        version: RECIPE_VERSION,
        identifier: M::IDENTIFIER.into(),
        config: "{}".into(),
        inputs: inputs_of(&inputs, components)?,
        fixed_time: members.iter().filter_map(|it| it.member.recipe.fixed_time).max(),
        members: members.iter().map(|it| it.member.clone()).collect(),
        ..Default::default()
    };
    let (whole, namespace) = (components.transforms[id].clone(), format!("{id}:merged"));
    let mut graph = Graph::new(recipe.clone(), &namespace, &whole, recipe.inputs.clone());
    let output = Graph::only(build(catalog, &recipe, &mut graph)?.0)?;
    let (mut added, subtransforms, _, annotations) = graph.finish();
    let plan = String::from_utf8(annotations.get(M::PLAN).context("it has no plan")?.to_vec())?;

    for written in added.transforms.values_mut().flat_map(|step| step.outputs.values_mut()) {
        if *written == output.id {
            written.clone_from(&root.output);
        }
    }
    added.pcollections.retain(|id, _| *id != output.id && !inputs.contains_key(id));
    empty(components, id);
    components.transforms.insert(id.clone(), pb::PTransform { inputs, subtransforms, ..whole });
    components.transforms.extend(added.transforms);
    components.pcollections.extend(added.pcollections);
    components.coders.extend(added.coders);
    components.windowing_strategies.extend(added.windowing_strategies);
    components.environments.extend(added.environments);
    Ok(plan)
}
