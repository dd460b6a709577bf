# The ready-made model human-atlas. docs/no-reference.md says what raw/ must hold.
# This is its first stage. scripts/add_subtypes.py adds the second.
kind: train
model: human-atlas
preset: atlas
settings: {species: human}
terms: whole-body
test_fraction: 0
validation_fraction: 0
references:
  # Mean profiles of many tissues
  - name: hcl-clusters
    sources: raw/cells/hcl_cluster_profiles.h5ad
    profiles: true
    values: linear
    tissue_column: cell_type_original
    where:  # Baron's and Segerstolpe's cells are references of their own
      - cell_type_original!=Beta cell_AdultPancreas_Baron
      - cell_type_original!=Macrophage_AdultPancreas_Baron
      - cell_type_original!=Mast cell_AdultPancreas_Baron
      - cell_type_original!=Epsilon cell_AdultPancreas_Baron
      - cell_type_original!=Schwann cell_AdultPancreas_Baron
      - cell_type_original!=T cell_AdultPancreas_Baron
      - cell_type_original!=Alpha cell_AdultPancreas_Baron
      - cell_type_original!=Ductal cell_AdultPancreas_Baron
      - cell_type_original!=Acinar cell_AdultPancreas_Baron
      - cell_type_original!=Delta cell_AdultPancreas_Baron
      - cell_type_original!=Activated_stellate cell_AdultPancreas_Baron
      - cell_type_original!=Gamma cell_AdultPancreas_Baron
      - cell_type_original!=Endothelial cell_AdultPancreas_Baron
      - cell_type_original!=Quiescent stellate cell_AdultPancreas_Baron
      - cell_type_original!=Alpha cell_AdultPancreas_Segerstolpe
      - cell_type_original!=Endothelial cell_AdultPancreas_Segerstolpe
      - cell_type_original!=Epsilon cell_AdultPancreas_Segerstolpe
      - cell_type_original!=Mast cell_AdultPancreas_Segerstolpe
      - cell_type_original!=Antigen presenting cell(MHC class II)_AdultPancreas_Segerstolpe
      - cell_type_original!=Ductal cell_AdultPancreas_Segerstolpe
      - cell_type_original!=Beta cell_AdultPancreas_Segerstolpe
      - cell_type_original!=Gamma cell_AdultPancreas_Segerstolpe
      - cell_type_original!=Acinar cell_AdultPancreas_Segerstolpe
      - cell_type_original!=Delta cell_AdultPancreas_Segerstolpe
      - cell_type_original!=Pancreatic stellate cell_AdultPancreas_Segerstolpe
      - cell_type_original!=Unclassified endocrine cell_AdultPancreas_Segerstolpe
      - cell_type_original!=Co-expression cell_AdultPancreas_Segerstolpe
  - {name: mca-clusters, sources: raw/profiles/mca_cluster_profiles.h5ad, profiles: true, values: linear, study: mca}
  - {name: hpa-types, sources: raw/profiles/hpa_single_cell_types.h5ad, profiles: true, values: linear, where: "cell_type!=Adipocytes,Sertoli cells"}
  - {name: tabula-sapiens, sources: raw/profiles/tabula_sapiens_v1.h5ad, profiles: true, values: linear}
  - {name: tabula-muris-organs, sources: raw/profiles/tabula_muris_organs.h5ad, profiles: true, values: linear, study: tabula-muris}
  - {name: numbat, sources: raw/profiles/hca_numbat.h5ad, profiles: true, values: linear}
  - {name: benayoun, sources: raw/profiles/mouse_rnaseq_celldex.h5ad, profiles: true, values: log2}
  - {name: cao, sources: raw/profiles/fetal_descartes.h5ad, profiles: true, values: linear}
  - {name: zeisel, sources: raw/profiles/mouse_nervous_system_zeisel2018.h5ad, profiles: true, values: log2}
  # Mean profiles of one tissue
  - {name: smillie, sources: raw/profiles/colon_smillie.h5ad, profiles: true, values: linear, tissue: colon}
  - {name: kuppe, sources: raw/profiles/heart_kuppe.h5ad, profiles: true, values: linear, tissue: heart}
  - {name: monaco, sources: raw/profiles/monaco_immune.h5ad, profiles: true, values: linear, tissue: blood}
  - name: immune-census
    sources: raw/profiles/nanostring_blood.h5ad
    profiles: true
    values: linear
    where: "dataset=ImmuneCensus_HCA"
    tissue: bone marrow
  - name: covid-immunodeficiency
    sources: raw/profiles/nanostring_blood.h5ad
    profiles: true
    values: linear
    where: "dataset=Immunodeficiency_PBMCs_COVID19_cellAtlas"
    tissue: blood
  - name: covid-mgh
    sources: raw/profiles/nanostring_blood.h5ad
    profiles: true
    values: linear
    where: "dataset=MGH_Broad_COVID19_cellAtlas"
    tissue: blood
  - name: covid-pbmc
    sources: raw/profiles/nanostring_blood.h5ad
    profiles: true
    values: linear
    where: "dataset=PBMCs_COVID19_cellAtlas"
    tissue: blood
  - name: madissoon-spleen
    sources: raw/profiles/nanostring_blood.h5ad
    profiles: true
    values: linear
    where: "dataset=Spleen_HCA"
    tissue: spleen
    study: madissoon
  - name: madissoon
    sources: raw/profiles/nanostring_tissues.h5ad
    profiles: true
    values: linear
    where: "dataset=Esophagus_HCA,Lung_HCA"
    tissue_column: dataset
  - name: allen
    sources: raw/profiles/nanostring_tissues.h5ad
    profiles: true
    values: linear
    where: "dataset=Brain_AllenBrainAtlas"
    tissue: brain
  - name: darmanis-2017
    sources: raw/profiles/nanostring_tissues.h5ad
    profiles: true
    values: linear
    where: "dataset=Brain_Darmanis"
    tissue: brain
    study: darmanis
  - {name: kinchen, sources: raw/profiles/nanostring_tissues.h5ad, profiles: true, values: linear, where: "dataset=Colon_HCA", tissue: colon}
  - name: vento-tormo
    sources: raw/profiles/nanostring_tissues.h5ad
    profiles: true
    values: linear
    where: "dataset=Decidua_HCA,Placenta_HCA"
    tissue: placenta
  - {name: litvinukova, sources: raw/profiles/nanostring_tissues.h5ad, profiles: true, values: linear, where: "dataset=Heart_HCA", tissue: heart}
  - name: wang
    sources: raw/profiles/nanostring_tissues.h5ad
    profiles: true
    values: linear
    where: "dataset=Ileum_Wang,Rectum_Wang"
    tissue: intestine
  - {name: macparland, sources: raw/profiles/nanostring_tissues.h5ad, profiles: true, values: linear, where: "dataset=Liver_HCA", tissue: liver}
  - {name: adams, sources: raw/profiles/nanostring_tissues.h5ad, profiles: true, values: linear, where: "dataset=Lung_Control_Adams", tissue: lung}
  - name: de-micheli
    sources: raw/profiles/nanostring_tissues.h5ad
    profiles: true
    values: linear
    where: "dataset=Muscle_DeMicheli"
    tissue: muscle
  - {name: henry, sources: raw/profiles/nanostring_tissues.h5ad, profiles: true, values: linear, where: "dataset=Prostate_Henry", tissue: prostate}
  - {name: lukowski, sources: raw/profiles/nanostring_tissues.h5ad, profiles: true, values: linear, where: "dataset=Retina_HCA", tissue: retina}
  - {name: sole-boldo, sources: raw/profiles/nanostring_tissues.h5ad, profiles: true, values: linear, where: "dataset=Skin_HCA", tissue: skin}
  - {name: guo, sources: raw/profiles/nanostring_tissues.h5ad, profiles: true, values: linear, where: "dataset=Testis_Guo", tissue: testis}
  - {name: hlca, sources: raw/profiles/lung_hlca.h5ad, profiles: true, values: log, tissue: lung}
  - {name: cellref, sources: raw/profiles/lung_cellref.h5ad, profiles: true, values: log, tissue: lung}
  - {name: cellref-mouse, sources: raw/profiles/mouse_lung_cellref.h5ad, profiles: true, values: log, tissue: lung, study: cellref}
  - {name: natri, sources: raw/profiles/lung_fibrosis_natri.h5ad, profiles: true, values: log, tissue: lung}
  - {name: zhang, sources: raw/profiles/marrow_zhang.h5ad, profiles: true, values: log2, tissue: bone marrow}
  - {name: ferchen, sources: raw/profiles/mouse_marrow_ferchen.h5ad, profiles: true, values: log2, tissue: bone marrow}
  - {name: allen-mouse, sources: raw/profiles/mouse_cortex_allen_subclasses.h5ad, profiles: true, values: log2, tissue: brain}
  - {name: vanlandewijk, sources: raw/profiles/mouse_brain_vessels_vanlandewijk.h5ad, profiles: true, values: log2, tissue: brain}
  - {name: he, sources: raw/profiles/mouse_lung_vessels_he.h5ad, profiles: true, values: log2, tissue: lung, study: vanlandewijk}
  - {name: haber, sources: raw/profiles/mouse_gut_haber.h5ad, profiles: true, values: log2, tissue: intestine}
  - {name: habib, sources: raw/profiles/brain_nuclei_habib.h5ad, profiles: true, values: log2, tissue: brain}
  - {name: psychencode, sources: raw/profiles/cortex_nuclei_psychencode.h5ad, profiles: true, values: log2, tissue: brain}
  - {name: allen-thalamus, sources: raw/profiles/thalamus_nuclei_allen.h5ad, profiles: true, values: log2, tissue: brain, study: allen}
  - {name: la-manno, sources: raw/profiles/fetal_midbrain_lamanno.h5ad, profiles: true, values: log2, tissue: brain}
  - {name: rodda, sources: raw/profiles/mouse_lymph_node_stroma_rodda.h5ad, profiles: true, values: log, tissue: lymph node}
  # Cells of blood and pancreas
  - {name: pbmc-3k-cells, sources: raw/cells/pbmc_10x_3k.h5ad, label_column: cell_type_original, tissue: blood}
  - {name: zheng-cells, sources: raw/cells/pbmc_zheng_sorted.h5ad, label_column: cell_type_original, tissue: blood}
  - name: ding-cells
    sources: [raw/cells/pbmc_ding_dropseq_2000genes.h5ad, raw/cells/pbmc_ding_indrops_2000genes.h5ad]
    label_column: cell_type_original
    tissue: blood
  - {name: kang-cells, sources: raw/cells/pbmc_10x_3chemistries_1767genes.h5ad, tissue: blood}
  - {name: triana-cells, sources: raw/cells/blood_marrow_triana_462genes.h5ad, tissue: bone marrow}
  - {name: tabula-muris-cells, sources: raw/cells/immune_tabula_muris_10x.h5ad, study: tabula-muris}
  - {name: baron-human-cells, sources: raw/cells/pancreas_baron_human.h5ad, tissue: pancreas, study: baron}
  - {name: baron-mouse-cells, sources: raw/cells/pancreas_baron_mouse.h5ad, tissue: pancreas, study: baron}
  - {name: enge-cells, sources: raw/cells/pancreas_enge.h5ad, tissue: pancreas}
  - {name: segerstolpe-cells, sources: raw/cells/pancreas_segerstolpe_2000genes.h5ad, tissue: pancreas}
  - {name: xin-cells, sources: raw/cells/pancreas_xin_980genes.h5ad, tissue: pancreas}
  # Cells, nuclei and panels of solid tissues
  - {name: zilionis-human-cells, sources: raw/cells/lung_zilionis_human.h5ad, tissue: lung, study: zilionis}
  - {name: zilionis-mouse-cells, sources: raw/cells/immune_zilionis_mouse_lung.h5ad, tissue: lung, study: zilionis}
  - {name: mca-gut, sources: raw/cells/mca_stomach_intestine.h5ad, study: mca}
  - {name: darmanis, sources: raw/tissues/brain_darmanis.h5ad, tissue: brain}
  - {name: gtex, sources: raw/tissues/breast_gtex_nuclei.h5ad, tissue: breast}
  - {name: kleshchevnikov, sources: raw/tissues/lymphoid_tissue_kleshchevnikov.h5ad, tissue: lymph node}
  - {name: colorectal, sources: raw/tissues/tumour_colorectal_4210genes.h5ad, tissue: colon}
  - {name: tirosh, sources: raw/tissues/tumour_oligodendroglioma_tirosh.h5ad, tissue: brain}
  - {name: xenium, sources: raw/tissues/spatial_xenium_breast_cancer.h5ad, tissue: breast}
  - {name: moffitt, sources: raw/tissues/spatial_merfish_mouse_hypothalamus.h5ad, tissue: brain}
  - {name: tabula-muris-senis, sources: raw/tissues/liver_mouse_tms_726genes.h5ad, tissue: liver}
  - {name: baccin, sources: raw/tissues/marrow_mouse_baccin.h5ad, tissue: bone marrow}
  - {name: joost, sources: raw/tissues/skin_mouse_joost.h5ad, tissue: skin}
about:
  summary: The types and subtypes of the whole human body, from human and mouse studies
  sources:
    - >-
      Cluster profiles of the Human Cell Landscape (Han et al. 2020, Nature), through scHCL (GPL-3), and of the Mouse
      Cell Atlas (Han et al. 2018, Cell), through scMCA (GPL-3), with those that they took from other studies.
    - >-
      The Human Protein Atlas's single cell types (Karlsson et al. 2021), and its copy of the sorted blood cells of
      Monaco et al. 2019 (CC BY-SA).
    - >-
      Tabula Sapiens (CC BY 4.0), through Vorperian et al. 2022. Tabula Muris 2018 (CC BY 4.0) and Smillie et al. 2019
      (licence not stated), as means by Zanini et al. 2020.
    - >-
      The CellProfileLibrary of Danaher et al. 2022 (CC BY 4.0), with profiles of the Allen Brain Atlas, the Census of
      Immune Cells, the COVID-19 Cell Atlas, Adams 2020, Darmanis 2017, De Micheli 2020, Guo 2018, Henry 2018, Kinchen
      2018, Litviňuková 2020, Lukowski 2019, MacParland 2018, Madissoon 2019, Solé-Boldo 2020, Vento-Tormo 2018 and
      Wang 2019.
    - >-
      Profiles of Kuppe et al. 2022, through MOFAcellulaR (GPL-3); of Benayoun et al. 2019, through clustifyrdata (MIT);
      and of numbat's reference (MIT).
    - >-
      Cells of blood and pancreas: those of the models human-blood, human-pancreas, mouse-immune and mouse-pancreas,
      whose cards credit them.
    - >-
      Cells of solid tissues: the Mouse Cell Atlas and Darmanis et al. 2015 (licences not stated); GTEx, through
      SCdeconR, Kleshchevnikov et al. 2022, through spacexr, 10x Genomics' Xenium, through scider, and Moffitt et al.
      2018, through SEraster (all GPL-3); Tirosh et al. 2016, through infercnvpy (BSD-3); Tabula Muris Senis, through
      scDiffCom, Baccin et al. 2020, through TAPseq, Joost et al. 2016, through RSoptSC, and the colorectal tumour of
      scMetaLink (all MIT).
    - >-
      Profiles of Sikkema et al. 2023, Guo et al. 2023, Natri et al. 2024, Zhang et al. 2024
      and Ferchen et al. 2025, through altanalyze3 (Apache-2.0); of Cao et al. 2020, through the CellProfileLibrary (CC
      BY 4.0); of Tasic, Zeisel, Vanlandewijk, He and Wang et al. 2018, Haber and Habib et al. 2017, La Manno et al. 2016
      and the Allen Institute, as means by Watanabe et al. 2019 (GPL-3); of Rodda et al. 2018, through clustifyrdata
      (MIT); and of Guo et al. 2024, through DeMixSC (AGPL-3). The subtypes' genes were chosen with the markers of HuBMAP's ASCT+B
      (CC BY 4.0) and of ScMayoMap (MIT).
    - The labels are each study's own. Their mapping to the Cell Ontology (CC BY 4.0) is model-labelled.
  not_for:
    - >-
      Naming kinds of tumour. A malignant cell that is not marked gets the name of its nearest normal type, or of that type's lineage.
    - States of a type, such as activated or cycling, most types of the embryo, and cell lines. Before eight cells, an embryo is taken for germ cells.
    - >-
      Counting a subtype without a look at its markers. The subtypes are learned from mean profiles, some of one study
      that curated markers confirm, and few have been tested on real cells.
    - Diagnosis, or any other clinical use.
